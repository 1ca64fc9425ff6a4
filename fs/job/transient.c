#include "fs/job/transient.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "fs/job/cover.h"
#include "fs/job/message.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/job/scratch.h"
#include "fs/mount/namespace.h"
#include "fs/mount/path.h"
#include "fs/options/quantity.h"

/* Has the mount point made if it does not exist. */
static void plan_at(struct daemon_plan *plan, const char *mountpoint)
{
    unsigned missing = 0;
    g_autofree char *path = g_strdup(mountpoint);
    while (access(path, F_OK) < 0 && errno == ENOENT) {
        g_autofree char *inner = path;
        g_autofree char *name = NULL;
        control_split(inner, &path, &name);
        missing += strcmp(name, ".") != 0;
        /* With ".." among them, the missing directories are not all parents, so make none. */
        if (!strcmp(name, "..") || !strcmp(inner, path)) {
            missing = 0;
            break;
        }
    }
    plan->mountpoint = mountpoint;
    plan->directory = missing ? DIRECTORY_MADE : DIRECTORY_GIVEN;
    plan->missing_parents = missing ? missing - 1 : 0;
    plan->mode = cover_is_needed(mountpoint) ? SERVICE_COVERING : SERVICE_PLAIN;
}

int transient_plan(struct transient *mount, struct options *options, const char *at,
                   const char *over, struct error *error)
{
    if (at && over)
        return error_set(error, -EINVAL, "--over sets the mount point, so it takes no --at");
    if (at && path_descriptor(at) >= 0)
        return error_set(error, -EINVAL, "--at takes a directory, not a descriptor");
    if (over && *options->base)
        return error_set(error, -EINVAL, "--over sets the base, so it takes no -o base=");
    if (over && (!*over || path_descriptor(over) >= 0 ||
                 g_strlcpy(options->base, over, sizeof options->base) >= sizeof options->base))
        return error_set(error, -EINVAL, "--over takes a directory");

    mount->plan =
        (struct daemon_plan){.kind = DAEMON_ATTENDED, .options = options, .mountpoint = over};
    mount->plan.directory = over ? DIRECTORY_GIVEN : DIRECTORY_TEMPORARY;
    mount->plan.mode = over ? SERVICE_COVERING : SERVICE_PLAIN;
    options->transient = true;
    if (at)
        plan_at(&mount->plan, at);
    return 0;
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
        daemon_abandon(&mount->daemon);
    return rc;
}

static int start_covering(struct transient *mount)
{
    struct error *const error = &mount->ready.error;
    int rc = cover_begin(mount->plan.mountpoint, error) ?: start_daemon(mount);
    if (rc == 0 && (rc = cover_move_in(error)) < 0)
        daemon_abandon(&mount->daemon);
    return rc;
}

/* After a failure, more may hold a second cause, about the user namespace. */
static int start_plain(struct transient *mount, struct error *more)
{
    /* A load may be long, or from a pipe, so it is not spent on a daemon that cannot mount. */
    const struct options *const options = mount->plan.options;
    mount->ready.no_route =
        *options->load && scratch_try(route_by_any, options, &mount->ready.error) == -EPERM;
    int rc = mount->ready.no_route ? -EPERM : start_daemon(mount);
    if (!mount->ready.no_route || route_check_device(NULL) < 0)
        return rc;

    struct error cause;
    rc = namespace_enter(&cause) ?: scratch_try(route_by_syscall, options, &cause);
    return rc == -EPERM ? error_set(more, rc, "\n  user namespace: %s", cause.text)
                        : start_daemon(mount);
}

int transient_start(struct transient *mount, sigset_t *mask)
{
    daemon_warn(mount->plan.options);
    const sigset_t ending = process_ending_signals();
    sigprocmask(SIG_BLOCK, &ending, mask);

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

    struct formatted advice = text_format("raise size (now %s)", quantity_format(usage->size).text);
    if (usage->peak_inodes >= usage->nr_inodes)
        advice = text_format("raise nr_inodes (now %" PRIu64 ")", usage->nr_inodes);
    else if (usage->spill_error && usage->peak < usage->size)
        advice = text_format("mend that, or choose another spill directory");
    else if (usage->mem && usage->peak < usage->size)
        advice = text_format("raise mem (now %s) or size (now %s)",
                             quantity_format(usage->mem).text, quantity_format(usage->size).text);
    message_print("the mount filled up: %" PRIu64 " %s got \"No space left on device\"; %s",
                  usage->refusals, usage->refusals == 1 ? "operation" : "operations", advice.text);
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
