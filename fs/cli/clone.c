/* rcufs clone */
#include "fs/cli/command.h"
#include "fs/cli/message.h"
#include "fs/control/client.h"

static int clone_main(struct arguments *arguments)
{
    struct error error;
    const int rc = control_clone(arguments->operands[0], arguments->operands[1], &error);
    return message_status(rc, &error);
}

const struct command command_clone = {
    .name = "clone",
    .synopsis = "clone SOURCE DEST",
    .purpose = "Copy a file or a tree within a mount, sharing its data",
    .least = 2,
    .most = 2,
    .main = clone_main,
};
