/* rcufs clone */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int clone_main(struct arguments *arguments, struct error *error)
{
    return control_clone(arguments->operands[0], flag_value(arguments, "snapshot"),
                         arguments->operands[1], flag_given(arguments, "into"), error);
}

static const struct flag flags[] = {
    {"into", .help = "fill DEST, an empty directory, with the entries of SOURCE"},
    {"snapshot", "NAME", .help = "copy the directory SOURCE as it is in that snapshot"},
    {0},
};

const struct command command_clone = {
    .name = "clone",
    .synopsis = "clone [--into] [--snapshot NAME] SOURCE DEST",
    .purpose = "Copy a file or a tree within a mount, sharing its data",
    .flags = flags,
    .least = 2,
    .most = 2,
    .main = clone_main,
};
