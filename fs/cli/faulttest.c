/* rcufs faulttest */

#include "fs/cli/fault.h"
#include "fs/cli/testing.h"
#include "fs/explore/sweep.h"

/* The operations that can get ENOSPC. */
#define DEFAULT_OPS "write,fsync,create,mkdir,rename,fallocate"

static int faulttest_main(struct arguments *arguments, struct error *error)
{
    struct sweep sweep = {.only = flag_number(arguments, "state", 0)};
    if (fault_parse_ops(flag_value(arguments, "op") ?: DEFAULT_OPS, &sweep.ops, error) < 0 ||
        fault_parse_errno(flag_value(arguments, "errno") ?: "ENOSPC", &sweep.error, error) < 0)
        return command_misused(arguments, "%s", error->text);
    return testing_main(arguments, sweep_test, &sweep, error);
}

static const struct flag flags[] = {
    {"op", "OP[,OP...]", .help = "as for fault (default: those that can get ENOSPC)"},
    {"errno", "NAME", .help = "the error to fail them with (default: ENOSPC)"},
    FLAGS_TESTING,
    {"state", "N", "fail only the operation with this number", .least = 1, .most = INT64_MAX - 1},
    {0},
};

const struct command command_faulttest = {
    .name = "faulttest",
    .synopsis = "faulttest [--op OP[,OP...]] [--errno NAME] [-o OPTIONS] [--at DIR | --over DIR]\n"
                "        [--setup CMD] [--check CMD] [--timeout SECONDS] [--states N] [--state N]\n"
                "        [--all] [--ignore GLOB]... [--json] -- COMMAND...",
    .purpose = "Run a command again for each of its operations, and fail that one",
    .details =
        "It reports a run that swallows the error, dies of a signal, hangs, destroys earlier\n"
        "data or fails the check. A retry of the operation succeeds.\n"
        "--setup, COMMAND and --check find the mount in $RCUFS_DIR. All other paths are\n"
        "real, and so is the working directory unless it is in --over.\n",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .wraps = true,
    .main = faulttest_main,
};
