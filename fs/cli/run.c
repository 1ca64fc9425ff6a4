/*
 * rcufs run
 *
 * This process has the daemon and the command as children. If either this process or the daemon
 * dies, the other removes the mount and its directory. The daemon has a process group of its own,
 * so that it survives a kill of the whole job. A mount over a directory with contents is never
 * removed: see fs/job/cover.h.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/subpath.h"
#include "fs/cli/command.h"
#include "fs/job/listing.h"
#include "fs/job/over.h"
#include "fs/job/process.h"
#include "fs/job/transient.h"
#include "fs/mount/path.h"

static int prepare_command(const char *path, bool over, struct error *error)
{
    /* A working directory that the mount has covered still leads to what lies beneath. */
    char directory[PATH_MAX];
    if (getcwd(directory, sizeof directory) && path_within(directory, path) && chdir(directory) < 0)
        message_print("warning: the working directory is hidden by the mount");
    if (setenv("RCUFS_DIR", path, 1) < 0 || (!over && setenv("TMPDIR", path, 1) < 0))
        return error_system(error, -errno, "cannot set the environment");
    return over ? over_move_tmpdir(path, error) : 0;
}

static int run_main(struct arguments *arguments, struct error *error)
{
    const char *const over = flag_value(arguments, "over");
    if (!over && (flag_given(arguments, "keep") || flag_given(arguments, "apply")))
        return command_misused(arguments, "--keep and --apply need --over DIR");
    const bool on_success = flag_given(arguments, "save-on-success");
    if (on_success && !*arguments->options.save)
        return command_misused(arguments, "--save-on-success needs -o save=FILE");

    struct child_plan command = {
        .argv = arguments->operands,
        .sigchld_ignored = arguments->sigchld_ignored,
    };
    struct transient run = {0};
    g_autoptr(GString) kept = g_string_new("");
    if (transient_plan(&run, &arguments->options, flag_value(arguments, "at"), over, error) < 0 ||
        listing_parse_paths(over, flag_values(arguments, "keep"), kept, error) < 0)
        return command_misused(arguments, "%s", error->text);
    run.plan.save_on_success = on_success;
    const int status = transient_start(&run, &command.mask);
    if (status)
        return status;

    struct child_outcome outcome = {.status = STATUS_RUN_FAILED};
    struct control *workspace = NULL; /* opened first, since the job may lock its own top */
    if (prepare_command(run.ready.path, over, error) < 0 ||
        (over && control_open(run.ready.path, &workspace, error) < 0))
        message_print("%s", error->text);
    else if ((run.signal = process_pending_end()))
        outcome.status = STATUS_SIGNALLED + run.signal;
    else
        outcome = relay_run(&command, &run.child);
    const bool written =
        !workspace || !outcome.executed ||
        over_finish(workspace, kept, flag_given(arguments, "apply") && outcome.status == 0);
    control_close(workspace);
    daemon_judge(&run.daemon, on_success ? outcome.status == 0 : outcome.executed);

    const bool sound = transient_finish(&run, flag_given(arguments, "summary")) && written;
    /* A shell abandons its script on Ctrl-C only if the program died of that signal. */
    if (outcome.interrupted)
        process_obey(SIGINT);
    return outcome.status == 0 && !sound ? STATUS_RUN_FAILED : outcome.status;
}

static const struct flag flags[] = {
    FLAG_MOUNT_OPTIONS,
    {"at", "DIR", .help = "mount here, not on a temporary directory"},
    {"over", "DIR", .help = "give the command a private workspace of DIR, at DIR's own path"},
    {"keep", "PATH", "write this path of the workspace back, whatever the status", .repeats = true},
    {"apply", .help = "write the whole workspace back if the command exits 0"},
    {"summary", .help = "print peak use at the end"},
    {"save-on-success", .help = "write save= only if the command exits 0"},
    {0},
};

const struct command command_run = {
    .name = "run",
    .synopsis = "run [-o OPTIONS] [--at DIR | --over DIR [--keep PATH]... [--apply]] [--summary]\n"
                "        [--save-on-success] -- COMMAND...",
    .purpose = "Run a command with a fresh mount or a workspace, named in RCUFS_DIR",
    .details = "Without --over, TMPDIR names the mount too.\n",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .wraps = true,
    .main = run_main,
};
