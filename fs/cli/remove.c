/* rcufs remove */
#include <limits.h>

#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int remove_main(struct arguments *arguments)
{
    int status = 0;
    for (char **path = arguments->operands; *path; path++) {
        struct error error;
        status |= message_status(control_remove(*path, &error), &error);
    }
    return status;
}

const struct command command_remove = {
    .name = "remove",
    .synopsis = "remove PATH...",
    .purpose = "Delete files and trees in a mount, as rm -rf does, in one step each",
    .least = 1,
    .most = INT_MAX,
    .main = remove_main,
};
