/* rcufs crashtest */
#include "fs/cli/testing.h"
#include "fs/explore/recording.h"

static bool parse_state(const char *text, struct state_name *state)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", 2);
    return parts[0] &&
           g_ascii_string_to_unsigned(parts[0], 10, 1, INT64_MAX, &state->point, NULL) &&
           (!parts[1] ||
            g_ascii_string_to_unsigned(parts[1], 10, 0, UINT64_MAX, &state->seed, NULL));
}

static int crashtest_main(struct arguments *arguments, struct error *error)
{
    const char *const file = flag_value(arguments, "save");
    const char *const state = flag_value(arguments, "state");
    struct recording recording = {
        .search = {.seeds = flag_number(arguments, "seeds", 16), .save = file},
        .durable = flag_given(arguments, "durable"),
        .any_status = flag_given(arguments, "any-status"),
        .unwatched = flag_given(arguments, "no-seccomp"),
    };
    static const char *const for_checks[] = {"save", "state", "states", "seeds", "timeout"};
    for (size_t i = 0; i < G_N_ELEMENTS(for_checks); i++)
        if (flag_given(arguments, for_checks[i]) && !flag_given(arguments, "check"))
            return command_misused(arguments, "--%s needs --check", for_checks[i]);
    if (!g_strcmp0(file, "-"))
        return command_misused(arguments,
                               "--save takes a file: the report goes to standard output");
    if (state && !parse_state(state, &recording.search.only))
        return command_misused(arguments, "--state takes POINT:SEED, such as 2:1, not %s",
                               error_quote(state).text);
    return testing_main(arguments, recording_test, &recording, error);
}

static const struct flag flags[] = {
    FLAGS_TESTING,
    {"state", "POINT:SEED", .help = "check only this state"},
    {"seeds", "N", "choices of what survives, at each crash point (default: 16)", .most = 1000000},
    {"durable", .help = "fail if any change is still unsynced at the end"},
    {"any-status", .help = "accept a command that fails or is ended, such as a server"},
    {"no-seccomp", .help = "let set-user-ID programs work, and miss sync and syncfs"},
    {"save", "FILE", .help = "write the first tree that fails to an archive"},
    {0},
};

const struct command command_crashtest = {
    .name = "crashtest",
    .synopsis = "crashtest [-o OPTIONS] [--at DIR | --over DIR] [--setup CMD] [--durable]\n"
                "        [--any-status] [--no-seccomp]\n"
                "        [--check CMD [--timeout SECONDS] [--seeds N] [--states N]\n"
                "        [--state POINT:SEED] [--save FILE]] [--all] [--ignore GLOB]... [--json]\n"
                "        -- COMMAND...",
    .purpose = "Run a command once, and judge what a power cut could have left",
    .details =
        "Without --check, it fails if a crash can destroy a file that the command replaces.\n"
        "With it, the power is cut before each fsync and rename, and at the end, and the check\n"
        "judges each tree. $RCUFS_OUTPUT names a file with what COMMAND had printed by then.\n"
        "--setup, COMMAND and --check find the mount in $RCUFS_DIR. All other paths are\n"
        "real, and so is the working directory unless it is in --over.\n",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .wraps = true,
    .main = crashtest_main,
};
