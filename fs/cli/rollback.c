/* rcufs rollback */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/job/message.h"

static int rollback_main(struct arguments *arguments)
{
    struct error error;
    struct control *control;
    int rc = control_open(arguments->operands[0], &control, &error);
    if (rc == 0) {
        rc = control_rollback(control, arguments->operands[1], &error);
        control_close(control);
    }
    return message_status(rc, &error);
}

const struct command command_rollback = {
    .name = "rollback",
    .synopsis = "rollback DIR NAME",
    .purpose = "Return a directory to a snapshot, which stays for next time",
    .least = 2,
    .most = 2,
    .main = rollback_main,
};
