/* rcufs clone */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/job/message.h"

static int clone_main(struct arguments *arguments)
{
    struct error error;
    const int rc = control_clone(arguments->operands[0], arguments->operands[1],
                                 arguments->flags & FLAG_INTO, &error);
    return message_status(rc, &error);
}

const struct command command_clone = {
    .name = "clone",
    .synopsis = "clone [--into] SOURCE DEST",
    .purpose = "Copy a file or a tree within a mount, sharing its data",
    .flags = FLAG_INTO,
    .least = 2,
    .most = 2,
    .main = clone_main,
};
