/* rcufs sync */
#include "fs/cli/command.h"
#include "fs/control/crash_client.h"
#include "fs/job/mounted.h"

static int sync_main(struct arguments *arguments, struct error *error)
{
    const struct crash_call call = {.step = CRASH_STEP_SYNC};
    return mounted_open(arguments->operands[0], &arguments->control, error)
               ?: control_crash(arguments->control, call, NULL, error);
}

const struct command command_sync = {
    .name = "sync",
    .synopsis = "sync MOUNTPOINT",
    .purpose = "Make everything durable on a mount that has crash=",
    .least = 1,
    .most = 1,
    .main = sync_main,
};
