/*
 * Until it has loaded its files the daemon holds nothing that would outlast it, so any signal may
 * kill it. From then on the ending signals are blocked, and it always undoes what it has done.
 */
#include "fs/job/daemon.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "fs/control/commands/commands.h"
#include "fs/fuse/mappings.h"
#include "fs/job/message.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"
#include "fs/job/scratch.h"
#include "fs/mount/config.h"
#include "fs/mount/path.h"
#include "fs/options/quantity.h"

/* Under RLIMIT_AS, malloc() gets one arena and another for each of these. */
#define SPACE_PER_ARENA ((rlim_t)1 << 30)

struct state {
    const struct daemon_plan *plan;
    int channel;       /* to the parent, or -1 */
    GArray *inherited; /* load= and the mount point may name these descriptors */
    struct fs *fs;
    struct service *service;
    struct daemon_report report;
};

void daemon_warn(const struct options *options)
{
    for (size_t i = 0; i < G_N_ELEMENTS(options->warnings); i++) {
        if (options->warnings[i])
            message_warn(options->warnings[i]);
    }

    /* The defaults all fit, except that with spill= only mem bounds what is in memory. */
    const bool spills = *options->spill;
    if (spills && !options->mem)
        return;
    struct error warning;
    if (config_exceeds_memory(spills && !options->size ? FS_LIMIT_MAX : options->size, options->mem,
                              &warning))
        message_warn(warning.text);
}

/* For auto_unmount: forks a process that waits for the daemon to end, and clears a dead mount. */
static int start_sweeper(const struct state *state, struct error *error)
{
    char path[PATH_MAX];
    if (path_descriptor(state->plan->mountpoint) >= 0 ||
        path_resolve(state->plan->mountpoint, path) < 0)
        return 0;

    int lifeline;
    const pid_t pid = process_fork(0, &lifeline);
    if (pid)
        return pid < 0 ? error_system(error, -errno, "cannot start the process for auto_unmount")
                       : 0;

    process_leave_job();
    fd_close(&state->channel);
    process_close_listed(state->inherited);
    process_drop_streams(STDERR_FILENO);
    char nothing;
    _exit(chdir("/") < 0 || read(lifeline, &nothing, 1) < 0 || mounted_clear_dead(path, NULL) < 0);
}

static int fill(struct state *state, struct error *error)
{
    const struct daemon_plan *const plan = state->plan;
    int rc =
        service_check(plan->options, plan->directory == DIRECTORY_GIVEN ? plan->mountpoint : NULL,
                      plan->mode, error);
    if (rc == 0 && plan->options->auto_unmount && plan->kind != DAEMON_ATTENDED)
        rc = start_sweeper(state, error);
    if (rc < 0)
        return rc;

    /* A workspace may keep a descriptor for each file that it has changed. */
    struct rlimit files;
    if (*plan->options->base && getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Each arena of malloc()'s takes 64 MiB of address space, however little of it is used. */
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur / SPACE_PER_ARENA < INT_MAX)
        (void)mallopt(M_ARENA_MAX, (int)(1 + space.rlim_cur / SPACE_PER_ARENA));

    struct progress_line line;
    rc = service_new_fs(plan->options, progress_begin(&line, "Loading"), &state->fs, error);
    progress_end(&line);
    return rc;
}

static int make_mountpoint(const struct daemon_plan *plan)
{
    enum {
        ATTEMPTS = 10, /* another job that shares the parents may remove them as it ends */
    };
    char copy[PATH_MAX];
    (void)g_strlcpy(copy, plan->mountpoint, sizeof copy);
    const char *const parent = dirname(copy);
    for (int attempt = 0; mkdir(plan->mountpoint, 0700) < 0; attempt++)
        if (errno != ENOENT || attempt == ATTEMPTS ||
            (g_mkdir_with_parents(parent, 0777) < 0 && errno != ENOENT))
            return -errno;
    return 0;
}

static int make_directory(const struct daemon_plan *plan, char path[PATH_MAX], struct error *error)
{
    if (plan->directory == DIRECTORY_TEMPORARY)
        return scratch_make(path, error);
    const int rc = plan->directory == DIRECTORY_MADE ? make_mountpoint(plan) : 0;
    if (rc < 0)
        return error_system(error, rc, "cannot make %s", error_quote(plan->mountpoint).text);
    if (path_descriptor(plan->mountpoint) >= 0 || path_resolve(plan->mountpoint, path) < 0)
        (void)g_strlcpy(path, plan->mountpoint, PATH_MAX);
    return 0;
}

int daemon_remove_directory(const struct daemon_plan *plan, const char *path, struct error *error)
{
    if (plan->directory == DIRECTORY_TEMPORARY)
        return scratch_remove(path, error);
    if (plan->directory == DIRECTORY_MADE && rmdir(path) < 0 && errno != ENOENT)
        return error_system(error, -errno, "cannot remove %s", error_quote(path).text);
    char parent[PATH_MAX];
    (void)g_strlcpy(parent, path, sizeof parent);
    for (unsigned level = 0; level < plan->missing_parents; level++)
        (void)rmdir(dirname(parent)); /* it stays if somebody else has put something there */
    return 0;
}

static int start(struct state *state)
{
    const struct daemon_plan *const plan = state->plan;
    struct daemon_report *const report = &state->report;
    int rc = fill(state, &report->error);
    if (*plan->options->load)
        rescue_tell(plan->options->load, message_warn);
    if (rc < 0)
        return rc;

    const sigset_t ending = process_ending_signals();
    pthread_sigmask(SIG_BLOCK, &ending, NULL);
    if (plan->kind != DAEMON_FOREGROUND)
        process_leave_job();
    if (plan->kind == DAEMON_DETACHED)
        (void)prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0);

    rc = make_directory(plan, report->path, &report->error);
    if (rc < 0)
        return rc;
    rc = service_start(state->fs, plan->options, report->path, plan->mode, &state->service,
                       &report->error);
    if (rc < 0) {
        report->no_route = rc == -EPERM;
        (void)daemon_remove_directory(plan, report->path, NULL);
    }
    return rc;
}

/* Lets go of all that would keep a pipe open or a filesystem busy. */
static void detach(const struct state *state)
{
    const enum daemon_kind kind = state->plan->kind;
    if (chdir("/") < 0)
        syslog(LOG_WARNING, "cannot leave the working directory");
    if (kind == DAEMON_FOREGROUND)
        return;
    process_close_listed(state->inherited);
    process_drop_streams(kind == DAEMON_DETACHED ? STDERR_FILENO : STDOUT_FILENO);
}

static bool send_report(const struct state *state)
{
    return send(state->channel, &state->report, sizeof state->report, MSG_NOSIGNAL) > 0;
}

static bool is_worth_saving(const struct state *state)
{
    const struct daemon_plan *const plan = state->plan;
    bool worth = !plan->save_on_success; /* stands if the parent has not called daemon_judge() */
    if (plan->kind == DAEMON_ATTENDED)
        (void)recv(state->channel, &worth, sizeof worth, MSG_DONTWAIT);
    if (!worth || !plan->save_on_success)
        return worth;

    mappings_flush(service_session(state->service));
    struct fs_usage usage;
    fs_usage(state->fs, &usage);
    return !usage.lost;
}

/* Stays until some place has room for the files, or a signal says to give them up. */
static void await_rescue(struct state *state, struct rescue *rescue)
{
    enum {
        LONGEST_PAUSE_SECONDS = 300, /* each attempt fills the disks to the brim for a moment */
    };
    const sigset_t ending = process_ending_signals();
    while (sigtimedwait(&ending, NULL, &(struct timespec){0}) > 0)
        continue; /* the signal that ended the mount */
    syslog(LOG_ERR, "%s", state->report.error.text);
    for (time_t pause = 1; rescue->pending; pause = MIN(2 * pause, LONGEST_PAUSE_SECONDS)) {
        rescue->patient = sigtimedwait(&ending, NULL, &(struct timespec){.tv_sec = pause}) < 0;
        rescue_save(rescue, state->fs, NULL, &state->report.error);
    }
}

static int stop(struct state *state, bool saving)
{
    struct daemon_report *const report = &state->report;
    struct control_stats stats;
    control_measure(service_session(state->service), &stats);
    report->peak_memory = stats.peak_memory;
    report->writeback_would_help = stats.writeback_would_help;
    report->discarded = !saving;

    int rc = 0;
    if (saving) {
        /* The daemon of `run` must not stay, since `run` waits for it and reports the failure. */
        struct rescue rescue = {.patient = state->plan->kind != DAEMON_ATTENDED};
        struct progress_line line;
        rc = service_stop(state->service, progress_begin(&line, "Saving"), &rescue, &report->error);
        progress_end(&line);
        if (rescue.pending)
            await_rescue(state, &rescue);
    } else {
        service_discard(state->service);
    }
    fs_usage(state->fs, &report->usage);
    /* `run` reports lost bytes itself. */
    if (rc == 0 && report->usage.lost && state->plan->kind != DAEMON_ATTENDED)
        rc = error_set(&report->error, -EIO, "%s written through mmap were lost",
                       quantity_format(report->usage.lost).text);

    const int removed =
        daemon_remove_directory(state->plan, report->path, rc < 0 ? NULL : &report->error);
    return rc < 0 ? rc : removed;
}

/*
 * Waits until a dead parent's keepers (keeper.h) have killed their programs, which could otherwise
 * make the mount point again after it is removed. Until then they hold the channel open.
 */
static void await_keepers(int channel)
{
    enum {
        PATIENCE_MILLISECONDS = 5000, /* a program may be waiting for a request that is delayed */
    };
    (void)poll(&(struct pollfd){.fd = channel}, 1, PATIENCE_MILLISECONDS);
}

int daemon_serve(const struct daemon_plan *plan, int channel)
{
    /* A write that fails must be an error, not the end of everything in the mount. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    openlog("rcufs", plan->kind == DAEMON_DETACHED ? LOG_PID : LOG_PERROR, LOG_DAEMON);

    const pid_t parent = getppid();
    g_autoptr(GArray) inherited = process_list_inherited();
    struct state state = {.plan = plan, .channel = channel, .inherited = inherited};
    struct daemon_report *const report = &state.report;
    report->rc = start(&state);
    const bool started = report->rc == 0;
    if (started) {
        detach(&state);
        const bool wanted = channel < 0 || send_report(&state);
        if (wanted)
            (void)process_await(service_session(state.service)->ended);
        if (plan->kind == DAEMON_ATTENDED && getppid() != parent)
            await_keepers(channel);
        report->rc = stop(&state, wanted && is_worth_saving(&state));
    }

    const uint64_t leaked = state.fs ? fs_free(state.fs) : 0;
    if (leaked)
        syslog(LOG_ERR, "leaked %" PRIu64 " objects", leaked);

    const bool awaited = plan->kind == DAEMON_ATTENDED || (channel >= 0 && !started);
    if (!(awaited && send_report(&state)) && report->rc < 0) {
        if (plan->kind == DAEMON_FOREGROUND)
            message_print("%s", report->error.text);
        else
            syslog(LOG_ERR, "%s", report->error.text);
    }
    return report->rc < 0 || leaked ? STATUS_FAILED : 0;
}

int daemon_fork(const struct daemon_plan *plan, struct daemon *out, struct error *error)
{
    out->pid = process_fork(SIGTERM, &out->channel);
    if (out->pid == 0) {
        const sigset_t ending = process_ending_signals();
        pthread_sigmask(SIG_UNBLOCK, &ending, NULL);
        exit(daemon_serve(plan, out->channel));
    }
    return out->pid < 0 ? error_system(error, -errno, "cannot start the daemon") : 0;
}

int daemon_receive(const struct daemon *daemon, struct daemon_report *out)
{
    if (TEMP_FAILURE_RETRY(recv(daemon->channel, out, sizeof *out, 0)) != sizeof *out) {
        *out = (struct daemon_report){0};
        out->rc = error_set(&out->error, -ECHILD,
                            "the daemon died (out of memory?), and the mount's contents with it");
    }
    return out->rc;
}

void daemon_judge(const struct daemon *daemon, bool worth_saving)
{
    (void)send(daemon->channel, &worth_saving, sizeof worth_saving, MSG_NOSIGNAL);
}

void daemon_abandon(const struct daemon *daemon)
{
    daemon_judge(daemon, false);
    (void)kill(daemon->pid, SIGTERM);
    (void)waitpid(daemon->pid, NULL, 0);
    close(daemon->channel);
}
