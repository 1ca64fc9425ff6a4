/*
 * rcufs run
 *
 * This process, the daemon and the command, with the aides in job.h. Whichever of the first two
 * outlives the other removes the mount and its directory. The daemon has a process group of its
 * own, so that killing the whole job spares it for that. A mount over a directory with contents is
 * the exception: see cover.h.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/job/cover.h"
#include "fs/job/process.h"
#include "fs/job/transient.h"
#include "fs/mount/path.h"

static int prepare_command(const char *path, struct error *error)
{
    /* A working directory that the mount has covered still leads to what lies beneath. */
    char directory[PATH_MAX];
    if (getcwd(directory, sizeof directory) && path_within(directory, path) && chdir(directory) < 0)
        message_print("warning: the working directory is hidden by the mount");
    if (setenv("RCUFS_DIR", path, 1) < 0 || setenv("TMPDIR", path, 1) < 0)
        return error_system(error, -errno, "cannot set the environment");
    return 0;
}

static enum daemon_directory choose_directory(const char *at)
{
    if (!at)
        return DIRECTORY_TEMPORARY;
    return access(at, F_OK) < 0 && errno == ENOENT ? DIRECTORY_MADE : DIRECTORY_GIVEN;
}

static int run_main(struct arguments *arguments, struct error *error)
{
    const char *const at = flag_value(arguments, "at");
    if (at && path_descriptor(at) >= 0)
        return command_misused(arguments, "--at takes a directory, not a descriptor");
    const bool on_success = flag_given(arguments, "save-on-success");
    if (on_success && !*arguments->options.save)
        return command_misused(arguments, "--save-on-success needs -o save=FILE");
    arguments->options.transient = true;
    daemon_warn(&arguments->options);

    const sigset_t ending = process_ending_signals();
    struct child_plan command = {
        .argv = arguments->operands,
        .sigchld_ignored = arguments->sigchld_ignored,
    };
    sigprocmask(SIG_BLOCK, &ending, &command.mask);
    struct transient run = {
        .plan = {DAEMON_ATTENDED, &arguments->options, choose_directory(at), at, on_success,
                 at && cover_is_needed(at) ? SERVICE_COVERING : SERVICE_PLAIN},
    };
    if (transient_start(&run) < 0)
        return run.signal ? STATUS_SIGNALLED + run.signal : STATUS_RUN_FAILED;

    struct sibling daemon = {.pid = run.daemon.pid};
    struct child_outcome outcome = {.status = STATUS_RUN_FAILED};
    if (prepare_command(run.ready.path, error) < 0)
        message_print("%s", error->text);
    else if ((run.signal = process_pending_end()))
        outcome.status = STATUS_SIGNALLED + run.signal;
    else
        outcome = child_run(&command, &daemon);
    daemon_judge(&run.daemon, on_success ? outcome.status == 0 : outcome.executed);

    const bool sound = transient_finish(&run, &daemon, flag_given(arguments, "summary"));
    /* A shell abandons its script on Ctrl-C only if the program died of that signal. */
    if (outcome.interrupted)
        process_obey(SIGINT);
    return outcome.status == 0 && !sound ? STATUS_RUN_FAILED : outcome.status;
}

static const struct flag flags[] = {
    FLAG_MOUNT_OPTIONS,
    {"at", "DIR", .help = "mount here, not on a temporary directory"},
    {"summary", .help = "print peak use at the end"},
    {"save-on-success", .help = "write save= only if the command exits 0"},
    {0},
};

const struct command command_run = {
    .name = "run",
    .synopsis = "run [-o OPTIONS] [--at DIR] [--summary] [--save-on-success] -- COMMAND...",
    .purpose = "Run a command with a fresh mount, named in RCUFS_DIR and TMPDIR",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .wraps = true,
    .main = run_main,
};
