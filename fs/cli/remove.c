/* rcufs remove */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int remove_main(struct arguments *arguments, struct error *error)
{
    int status = 0;
    for (char **path = arguments->operands; *path; path++)
        status |= message_status(control_remove(*path, error), error);
    return status;
}

static const struct flag flags[] = {
    {"recursive", .help = "always so; accepted as by rm", 'r'},
    {"force", .help = "always so: a missing PATH is no error", 'f'},
    {0},
};

const struct command command_remove = {
    .name = "remove",
    .synopsis = "remove PATH...",
    .purpose = "Delete files and trees in a mount, as rm -rf does, in one step each",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .main = remove_main,
};
