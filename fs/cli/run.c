/*
 * rcufs run
 *
 * This process, the daemon and the command, with the aides in job.h. Whichever of the first two
 * outlives the other removes the mount and its directory. The daemon has a process group of its
 * own, so that killing the whole job spares it for that.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cli/child.h"
#include "fs/cli/command.h"
#include "fs/cli/daemon.h"
#include "fs/cli/message.h"
#include "fs/cli/mounted.h"
#include "fs/cli/process.h"
#include "fs/cli/scratch.h"
#include "fs/mount/namespace.h"
#include "fs/mount/path.h"
#include "fs/options/quantity.h"

struct run {
    struct daemon_plan plan;
    struct daemon daemon;
    struct daemon_report ready;
    int signal; /* that came before the command could start */
};

/* Leaves no daemon unless it returns 0. */
static int start_daemon(struct run *run)
{
    run->ready.no_route = false;
    int rc = daemon_fork(&run->plan, &run->daemon, &run->ready.error);
    if (rc < 0)
        return rc;

    run->signal = process_await(run->daemon.channel);
    rc = run->signal ? -EINTR : daemon_receive(&run->daemon, &run->ready);
    if (rc < 0) {
        daemon_judge(&run->daemon, false);
        (void)kill(run->daemon.pid, SIGTERM);
        (void)waitpid(run->daemon.pid, NULL, 0);
        close(run->daemon.channel);
    }
    return rc;
}

/* A load may be long, or from a pipe, so it should not be spent on a daemon that cannot mount. */
static bool is_known_routeless(struct run *run)
{
    const struct options *const options = run->plan.options;
    return *options->load && scratch_try(route_by_any, options, &run->ready.error) == -EPERM;
}

/* Prints why, if it fails. */
static int start_by_any_route(struct run *run)
{
    struct error *const error = &run->ready.error;
    int rc = -EPERM;
    run->ready.no_route = is_known_routeless(run);
    if (!run->ready.no_route)
        rc = start_daemon(run);

    if (run->ready.no_route && route_check_device(NULL) == 0) {
        struct error inside;
        rc = namespace_enter(&inside);
        if (rc == 0)
            rc = scratch_try(route_by_syscall, run->plan.options, &inside);
        if (rc == -EPERM) {
            message_print("%s\n  user namespace: %s", error->text, inside.text);
            return rc;
        }
        rc = start_daemon(run);
    }
    if (rc < 0 && !run->signal)
        message_print("%s", error->text);
    return rc;
}

static int prepare_command(const char *path)
{
    /* A working directory that the mount has covered still leads to what lies beneath. */
    char directory[PATH_MAX];
    if (getcwd(directory, sizeof directory) && path_within(directory, path) && chdir(directory) < 0)
        message_print("warning: the working directory is hidden by the mount");
    return setenv("RCUFS_DIR", path, 1) < 0 || setenv("TMPDIR", path, 1) < 0 ? -errno : 0;
}

static void print_usage(const struct daemon_report *report, bool summary)
{
    const struct fs_usage *const usage = &report->usage;
    if (summary)
        message_print("peak use: %s of %s, %" PRIu64 " of %" PRIu64 " inodes, %s of daemon memory",
                      quantity_format(usage->peak).text, quantity_format(usage->size).text,
                      usage->peak_inodes, usage->nr_inodes,
                      quantity_format(report->peak_memory).text);
    if (report->spill_error)
        message_print("cannot write to the spill directory: %s", strerror(-report->spill_error));
    if (!usage->refusals)
        return;

    char advice[128];
    if (usage->peak_inodes >= usage->nr_inodes)
        (void)snprintf(advice, sizeof advice, "raise nr_inodes (now %" PRIu64 ")",
                       usage->nr_inodes);
    else if (report->spill_error && usage->peak < usage->size)
        (void)snprintf(advice, sizeof advice, "mend that, or choose another spill directory");
    else if (usage->mem && usage->peak < usage->size)
        (void)snprintf(advice, sizeof advice, "raise mem (now %s) or size (now %s)",
                       quantity_format(usage->mem).text, quantity_format(usage->size).text);
    else
        (void)snprintf(advice, sizeof advice, "raise size (now %s)",
                       quantity_format(usage->size).text);
    message_print("the mount filled up: %" PRIu64 " %s got \"No space left on device\"; %s",
                  usage->refusals, usage->refusals == 1 ? "operation" : "operations", advice);
}

/* Returns whether all went well with the mount, after saying what did not. */
static bool finish(struct run *run, struct sibling *daemon, bool summary)
{
    if (!daemon->reaped)
        (void)kill(daemon->pid, SIGTERM);
    struct daemon_report report;
    const int rc = daemon_receive(&run->daemon, &report);
    if (!daemon->reaped)
        (void)waitpid(daemon->pid, &daemon->status, 0);
    close(run->daemon.channel);

    if (report.usage.size)
        print_usage(&report, summary);
    if (report.usage.lost)
        message_print("%s written through mmap were lost, because the mount was full",
                      quantity_format(report.usage.lost).text);
    const bool unsaved = run->plan.save_on_success && report.discarded;
    if (unsaved)
        message_print("%s was not written, because the run did not succeed",
                      error_quote(run->plan.options->save).text);
    if (rc < 0)
        message_print("%s", report.error.text);
    else if (daemon->status != 0)
        message_print("the daemon did not end cleanly");

    /* What a daemon leaves if it was killed, or if its connection was aborted. */
    struct error error;
    if (mounted_clear_dead(run->ready.path, &error) < 0 ||
        (rc < 0 && daemon_remove_directory(&run->plan, run->ready.path, &error) < 0))
        message_print("%s", error.text);
    return rc == 0 && daemon->status == 0 && !report.usage.lost && !unsaved;
}

static enum daemon_directory choose_directory(const char *at)
{
    if (!at)
        return DIRECTORY_TEMPORARY;
    return access(at, F_OK) < 0 && errno == ENOENT ? DIRECTORY_MADE : DIRECTORY_GIVEN;
}

static int run_main(struct arguments *arguments)
{
    if (arguments->at && path_descriptor(arguments->at) >= 0)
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
    struct run run = {
        .plan = {DAEMON_ATTENDED, &arguments->options, choose_directory(arguments->at),
                 arguments->at, on_success},
    };
    if (start_by_any_route(&run) < 0)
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

    const bool sound = finish(&run, &daemon, arguments->flags & FLAG_SUMMARY);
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
