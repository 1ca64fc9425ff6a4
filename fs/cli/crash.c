/* rcufs crash */
#include "fs/cli/command.h"
#include "fs/control/crash_client.h"
#include "fs/job/mounted.h"

static int crash_main(struct arguments *arguments, struct error *error)
{
    const struct crash_call call = {CRASH_STEP_CUT, .seeded = flag_given(arguments, "seed"),
                                    .seed = flag_number(arguments, "seed", 0)};
    const int rc = command_open(arguments, mounted_open, error);
    return rc ?: control_crash(arguments->control, call, NULL, error);
}

static const struct flag flags[] = {
    {"seed", "N", "lose only the part that this number picks", .most = UINT64_MAX},
    {0},
};

const struct command command_crash = {
    .name = "crash",
    .synopsis = "crash [--seed N] MOUNTPOINT",
    .purpose = "Cut the power of a mount that has crash=, and lose what is not durable",
    .flags = flags,
    .least = 1,
    .most = 1,
    .main = crash_main,
};
