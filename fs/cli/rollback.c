/* rcufs rollback */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int rollback_main(struct arguments *arguments, struct error *error)
{
    const int rc = command_open(arguments, control_open, error);
    const struct control_request request = {COMMAND_ROLLBACK, .doing = "roll back to"};
    return rc ?: control_snapshot(arguments->control, request, arguments->operands[1], error);
}

const struct command command_rollback = {
    .name = "rollback",
    .synopsis = "rollback DIR NAME",
    .purpose = "Return a directory to a snapshot, which stays for next time",
    .least = 2,
    .most = 2,
    .main = rollback_main,
};
