#include "fs/job/transient.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/job/cover.h"
#include "fs/job/message.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/job/scratch.h"
#include "fs/mount/namespace.h"
#include "fs/options/quantity.h"

static void abandon_daemon(const struct transient *mount)
{
    daemon_judge(&mount->daemon, false);
    (void)kill(mount->daemon.pid, SIGTERM);
    (void)waitpid(mount->daemon.pid, NULL, 0);
    close(mount->daemon.channel);
}

/* Leaves no daemon unless it returns 0. */
static int start_daemon(struct transient *mount)
{
    mount->ready.no_route = false;
    int rc = daemon_fork(&mount->plan, &mount->daemon, &mount->ready.error);
    if (rc < 0)
        return rc;

    mount->signal = process_await(mount->daemon.channel);
    rc = mount->signal ? -EINTR : daemon_receive(&mount->daemon, &mount->ready);
    if (rc < 0)
        abandon_daemon(mount);
    return rc;
}

/* A load may be long, or from a pipe, so it should not be spent on a daemon that cannot mount. */
static bool is_known_routeless(struct transient *mount)
{
    const struct options *const options = mount->plan.options;
    return *options->load && scratch_try(route_by_any, options, &mount->ready.error) == -EPERM;
}

static int start_covering(struct transient *mount)
{
    struct error *const error = &mount->ready.error;
    struct cover cover;
    int rc = cover_begin(&cover, mount->plan.mountpoint, error);
    if (rc == 0)
        rc = start_daemon(mount);
    if (rc == 0 && (rc = cover_move_in(&cover, error)) < 0)
        abandon_daemon(mount);
    g_array_unref(cover.inherited);
    return rc;
}

/* After a failure, more may hold a second cause, about the user namespace. */
static int start_plain(struct transient *mount, struct error *more)
{
    mount->ready.no_route = is_known_routeless(mount);
    int rc = mount->ready.no_route ? -EPERM : start_daemon(mount);
    if (!mount->ready.no_route || route_check_device(NULL) < 0)
        return rc;

    struct error cause;
    rc = namespace_enter(&cause) ?: scratch_try(route_by_syscall, mount->plan.options, &cause);
    return rc == -EPERM ? error_set(more, rc, "\n  user namespace: %s", cause.text)
                        : start_daemon(mount);
}

int transient_start(struct transient *mount, struct options *options, sigset_t *mask)
{
    options->transient = true;
    daemon_warn(options);
    const sigset_t ending = process_ending_signals();
    sigprocmask(SIG_BLOCK, &ending, mask);
    mount->plan.kind = DAEMON_ATTENDED;
    mount->plan.options = options;

    struct error more = {""};
    const int rc =
        mount->plan.mode == SERVICE_COVERING ? start_covering(mount) : start_plain(mount, &more);
    mount->child.pid = mount->daemon.pid;
    if (rc == 0)
        return 0;
    if (mount->signal)
        return STATUS_SIGNALLED + mount->signal;
    message_print("%s%s", mount->ready.error.text, more.text);
    return STATUS_RUN_FAILED;
}

static void print_usage(const struct daemon_report *report, bool summary)
{
    const struct fs_usage *const usage = &report->usage;
    if (summary)
        message_print("peak use: %s of %s, %" PRIu64 " of %" PRIu64 " inodes, %s of daemon memory",
                      quantity_format(usage->peak).text, quantity_format(usage->size).text,
                      usage->peak_inodes, usage->nr_inodes,
                      quantity_format(report->peak_memory).text);
    if (summary && report->writeback_would_help)
        message_print(CONTROL_WRITEBACK_ADVICE);
    if (usage->spill_error)
        message_print("cannot write to the spill directory: %s", strerror(-usage->spill_error));
    if (!usage->refusals)
        return;

    char advice[128];
    if (usage->peak_inodes >= usage->nr_inodes)
        (void)snprintf(advice, sizeof advice, "raise nr_inodes (now %" PRIu64 ")",
                       usage->nr_inodes);
    else if (usage->spill_error && usage->peak < usage->size)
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

bool transient_finish(struct transient *mount, bool summary)
{
    struct sibling *const daemon = &mount->child;
    if (!daemon->reaped)
        (void)kill(daemon->pid, SIGTERM);
    struct daemon_report report;
    const int rc = daemon_receive(&mount->daemon, &report);
    if (!daemon->reaped)
        (void)waitpid(daemon->pid, &daemon->status, 0);
    close(mount->daemon.channel);

    if (report.usage.size)
        print_usage(&report, summary);
    if (report.usage.lost)
        message_print("%s written through mmap were lost, because the mount was full",
                      quantity_format(report.usage.lost).text);
    const bool unsaved = mount->plan.save_on_success && report.discarded;
    if (unsaved)
        message_print("%s was not written, because the run did not succeed",
                      error_quote(mount->plan.options->save).text);
    if (rc < 0)
        message_print("%s", report.error.text);
    else if (daemon->status != 0)
        message_print("the daemon did not end cleanly");

    /* A daemon that was killed, or whose connection was aborted, leaves its mount behind. */
    struct error error;
    if (mount->plan.mode == SERVICE_PLAIN &&
        (mounted_clear_dead(mount->ready.path, &error) < 0 ||
         (rc < 0 && daemon_remove_directory(&mount->plan, mount->ready.path, &error) < 0)))
        message_print("%s", error.text);
    return rc == 0 && daemon->status == 0 && !report.usage.lost && !unsaved;
}
