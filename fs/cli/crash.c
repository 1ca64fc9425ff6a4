/* rcufs crash */
#include "fs/cli/command.h"
#include "fs/control/crash_client.h"
#include "fs/job/message.h"
#include "fs/job/mounted.h"

static int crash_main(struct arguments *arguments)
{
    struct error error;
    uint64_t seed = 0;
    if (command_number(arguments, FLAG_SEED, 0, UINT64_MAX, &seed, &error) < 0)
        return command_misused(&command_crash, "%s", error.text);

    struct control *control;
    int rc = mounted_open(arguments->operands[0], &control, &error);
    if (rc == 0) {
        rc = control_crash(control, arguments->flags & FLAG_SEED ? &seed : NULL, &error);
        control_close(control);
    }
    return message_status(rc, &error);
}

const struct command command_crash = {
    .name = "crash",
    .synopsis = "crash [--seed N] MOUNTPOINT",
    .purpose = "Cut the power of a mount that has crash=, and lose what is not durable",
    .flags = FLAG_SEED,
    .least = 1,
    .most = 1,
    .main = crash_main,
};
