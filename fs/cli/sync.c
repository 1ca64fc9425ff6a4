/* rcufs sync */
#include "fs/cli/command.h"
#include "fs/control/crash_client.h"
#include "fs/job/message.h"
#include "fs/job/mounted.h"

static int sync_main(struct arguments *arguments)
{
    struct error error;
    struct control *control;
    int rc = mounted_open(arguments->operands[0], &control, &error);
    if (rc == 0) {
        rc = control_sync(control, &error);
        control_close(control);
    }
    return message_status(rc, &error);
}

const struct command command_sync = {
    .name = "sync",
    .synopsis = "sync MOUNTPOINT",
    .purpose = "Make everything durable on a mount that has crash=",
    .least = 1,
    .most = 1,
    .main = sync_main,
};
