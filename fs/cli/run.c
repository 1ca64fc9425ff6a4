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
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/job/transient.h"
#include "fs/mount/path.h"

static int prepare_command(const char *path)
{
    /* A working directory that the mount has covered still leads to what lies beneath. */
    char directory[PATH_MAX];
    if (getcwd(directory, sizeof directory) && path_within(directory, path) && chdir(directory) < 0)
        message_print("warning: the working directory is hidden by the mount");
    return setenv("RCUFS_DIR", path, 1) < 0 || setenv("TMPDIR", path, 1) < 0 ? -errno : 0;
}

static enum daemon_directory choose_directory(const char *at)
{
    if (!at)
        return DIRECTORY_TEMPORARY;
    return access(at, F_OK) < 0 && errno == ENOENT ? DIRECTORY_MADE : DIRECTORY_GIVEN;
}

static int run_main(struct arguments *arguments)
{
    const char *const at = command_value(arguments, FLAG_AT);
    if (at && path_descriptor(at) >= 0)
        return command_misused(&command_run, "--at takes a directory, not a descriptor");
    const bool on_success = arguments->flags & FLAG_SAVE_ON_SUCCESS;
    if (on_success && !*arguments->options.save)
        return command_misused(&command_run, "--save-on-success needs -o save=FILE");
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
    if (prepare_command(run.ready.path) < 0)
        message_print("cannot set the environment");
    else if ((run.signal = process_pending_end()))
        outcome.status = STATUS_SIGNALLED + run.signal;
    else
        outcome = child_run(&command, &daemon);
    daemon_judge(&run.daemon, on_success ? outcome.status == 0 : outcome.executed);

    const bool sound = transient_finish(&run, &daemon, arguments->flags & FLAG_SUMMARY);
    /* A shell abandons its script on Ctrl-C only if the program died of that signal. */
    if (outcome.interrupted)
        process_obey(SIGINT);
    return outcome.status == 0 && !sound ? STATUS_RUN_FAILED : outcome.status;
}

const struct command command_run = {
    .name = "run",
    .synopsis = "run [-o OPTIONS] [--at DIR] [--summary] [--save-on-success] -- COMMAND...",
    .purpose = "Run a command with a fresh mount, named in RCUFS_DIR and TMPDIR",
    .flags = FLAG_OPTIONS | FLAG_AT | FLAG_SUMMARY | FLAG_SAVE_ON_SUCCESS,
    .least = 1,
    .most = INT_MAX,
    .wraps = true,
    .main = run_main,
};
