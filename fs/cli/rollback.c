/* rcufs rollback */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int rollback_main(struct arguments *arguments, struct error *error)
{
    const int rc = command_open(arguments, control_open, error);
    return rc ?: control_rollback(arguments->control, arguments->operands[1], error);
}

const struct command command_rollback = {
    .name = "rollback",
    .synopsis = "rollback DIR NAME",
    .purpose = "Return a directory to a snapshot, which stays for next time",
    .least = 2,
    .most = 2,
    .main = rollback_main,
};
