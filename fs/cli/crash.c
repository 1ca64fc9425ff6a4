/* rcufs crash */
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/control/crash_client.h"
#include "fs/explore/unsynced.h"
#include "fs/job/mounted.h"

static int list_losses(struct control *control, struct error *error)
{
    AUTO(timeline_clear) struct timeline timeline = {0};
    const int rc = timeline_fetch(&timeline, control, error);
    if (rc < 0)
        return rc;
    g_autoptr(GPtrArray) changes = unsynced_list(&timeline);
    for (unsigned i = 0; i < changes->len; i++)
        puts(((const struct remark *)changes->pdata[i])->text);
    return 0;
}

static int crash_main(struct arguments *arguments, struct error *error)
{
    const bool dry = flag_given(arguments, "dry-run");
    if (dry && flag_given(arguments, "seed"))
        return command_misused(arguments,
                               "--dry-run lists all that is not durable, so it takes no --seed");
    const struct crash_call call = {CRASH_STEP_CUT, .seeded = flag_given(arguments, "seed"),
                                    .seed = flag_number(arguments, "seed", 0)};
    const int rc = mounted_open(arguments->operands[0], &arguments->control, error);
    if (!rc && dry)
        return list_losses(arguments->control, error);
    return rc ?: control_crash(arguments->control, call, NULL, error);
}

static const struct flag flags[] = {
    {"seed", "N", "lose only the part that this number picks", .most = UINT64_MAX},
    {"dry-run", .help = "only list what would be lost"},
    {0},
};

const struct command command_crash = {
    .name = "crash",
    .synopsis = "crash [--seed N | --dry-run] MOUNTPOINT",
    .purpose = "Cut the power of a mount that has crash=, and lose what is not durable",
    .flags = flags,
    .least = 1,
    .most = 1,
    .main = crash_main,
};
