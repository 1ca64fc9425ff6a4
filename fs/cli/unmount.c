/* rcufs unmount */
#include <errno.h>
#include <linux/securebits.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/host/mounts.h"
#include "base/thread.h"
#include "fs/cli/command.h"
#include "fs/core/file.h"
#include "fs/fuse/stranded.h"
#include "fs/job/ending.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"
#include "fs/mount/route.h"
#include "fs/options/quantity.h"

#define SILENCE_NS (NSEC_PER_SEC / 2)

/* Tells the daemon to leave its save= file alone from now on, or to write it after all. */
static int withhold_save(struct control *control, bool withheld, struct error *error)
{
    const struct control_request request = {
        COMMAND_WITHHOLD, {withheld}, .doing = "call the save off"};
    return control_ask(control, &request, error);
}

/* Has the daemon write its save= file, if it has one. */
static int write_save(struct control *control, struct error *error)
{
    struct progress_line line;
    struct error cause;
    const struct control_request request = {COMMAND_SAVE_TARGET, .doing = "save the mount",
                                            .meter = progress_begin(&line, "Saving")};
    const int rc = control_ask(control, &request, &cause);
    progress_end(&line);
    if (rc == -EDAMAGED)
        return error_set(error, rc, "%s; the mount stays", cause.text);
    if (rc < 0 && rc != -EPERM)
        return error_set(error, rc, "%s; the mount stays, and `rcufs save` can write it elsewhere",
                         cause.text);
    return rc ? error_set(error, rc, "permission denied: only its owner and root may unmount %s",
                          error_quote(control->path).text)
              : 0;
}

static void restore_save(const char *path)
{
    struct control *control;
    if (control_open(path, &control, NULL) == 0) {
        (void)withhold_save(control, false, NULL);
        control_close(control);
    }
}

/* Closes control, which would keep the mount busy. */
static int unmount_served(struct control *control, const char *path,
                          const struct arguments *arguments, struct error *error)
{
    const bool force = flag_given(arguments, "force");
    const bool lazy = force || flag_given(arguments, "lazy");
    const bool no_save = flag_given(arguments, "no-save");
    /* With --no-save, a signal halfway could leave the mount in place with its save called off. */
    const sigset_t signals = process_ending_signals();
    sigset_t original;
    sigprocmask(SIG_BLOCK, no_save ? &signals : NULL, &original);
    int rc = no_save ? withhold_save(control, true, error) : write_save(control, error);
    struct control_stats stats;
    struct error cause;
    const int unknown = control_stats(control, &stats, &cause);
    const dev_t device = control->device;
    struct ending ending = ending_watch(control);
    control_close(control);
    if (rc == 0 && (rc = mounted_detach(path, device, lazy, error)) < 0 && no_save)
        restore_save(path);
    sigprocmask(SIG_SETMASK, &original, NULL);
    const bool lives_on = rc == 0 && !ending_await(&ending);
    if (lives_on && force && !ending_force(&ending))
        message_print("the mount is detached, but its daemon cannot be signalled from here, so it "
                      "serves its last users");
    if (lives_on && !lazy)
        message_print("the filesystem is still mounted elsewhere (by a bind mount, or in another "
                      "mount namespace), so its daemon serves on");
    fd_close(&ending.watch);
    fd_close(&ending.process);
    if (rc == 0 && unknown)
        return error_set(error, unknown, "%s is unmounted, but may have lost data: %s",
                         error_quote(path).text, cause.text);
    if (rc == 0 && stats.usage.lost)
        return error_set(error, -EIO,
                         "%s is unmounted, but %s written through mmap were lost while it was full",
                         error_quote(path).text, quantity_format(stats.usage.lost).text);
    return rc;
}

/*
 * A user's mount shuts root out, yet root's unmount must save first too. So root takes that user's
 * ids, and keeps its own right to unmount.
 */
static bool become(uid_t uid, gid_t gid)
{
    return geteuid() == 0 && uid != 0 &&
           prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) == 0 &&
           setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0;
}

struct watchdog {
    const char *path;
    dev_t device;
    sem_t answered;
};

/*
 * Runs while the main thread waits for the daemon. If the daemon has died and its notifier process
 * keeps the connection open, no answer will come, so this aborts the connection.
 */
static void *run_watchdog(void *argument)
{
    struct watchdog *const watchdog = argument;
    for (;;) {
        const struct timespec until = thread_timespec(thread_clock() + SILENCE_NS);
        if (!sem_clockwait(&watchdog->answered, CLOCK_MONOTONIC, &until))
            return NULL;
        if (stranded_notifier_exists(watchdog->device) &&
            route_abort(watchdog->path, watchdog->device)) {
            (void)route_unmount(watchdog->path, true, NULL);
            message_print("the daemon of %s is dead, and the programs that use the mount hang; "
                          "kill them, or have root mount fusectl on /sys/fs/fuse/connections and "
                          "write 1 to %u/abort there",
                          error_quote(watchdog->path).text, minor(watchdog->device));
            _exit(STATUS_FAILED);
        }
    }
}

/* control_open() that does not hang on a mount whose daemon has died. */
static int open_watched(const char *path, dev_t device, struct control **out, struct error *error)
{
    struct watchdog watchdog = {.path = path, .device = device};
    pthread_t thread;
    sem_init(&watchdog.answered, 0, 0);
    const bool watched = !thread_start(&thread, "rcufs-watch", run_watchdog, &watchdog);
    const int rc = control_open(path, out, error);
    sem_post(&watchdog.answered);
    if (watched)
        pthread_join(thread, NULL);
    return rc;
}

static int unmount_main(struct arguments *arguments, struct error *error)
{
    const char *const argument = arguments->operands[0];
    char path[PATH_MAX];
    int rc = mounted_resolve(argument, path, error);
    if (rc < 0)
        return rc;
    if (chdir("/") < 0) /* or this process could be what keeps it busy */
        return error_system(error, -errno, "cannot leave the working directory");
    struct mounts_place place = {0};
    (void)mounts_locate(path, &place);
    struct mounts_owner owner = {.device = place.device};
    const bool listed = mounts_find_owner(&owner);

    struct control *control;
    struct error cause;
    rc = open_watched(path, place.device, &control, &cause);
    if (rc == -EACCES && become(owner.uid, owner.gid))
        rc = open_watched(path, place.device, &control, &cause);
    if (rc == 0)
        return unmount_served(control, path, arguments, error);

    if (rc == -ENOTCONN && listed && !mounts_is_rcufs(place.device))
        return 0; /* forcing the connection to end has removed the mount too */
    if (!listed && host_is_gvisor())
        return error_set(error, rc, "%s", cause.text);
    if (!listed)
        return error_set(error, rc, "%s is not an rcufs mount", error_quote(argument).text);
    if (rc == -ENOTCONN)
        return route_unmount(path, true, error);
    const bool entitled = geteuid() == 0 || geteuid() == owner.uid;
    return error_set(error, rc, "%s%s", cause.text,
                     entitled ? "; umount(8) removes the mount without its daemon's help" : "");
}

static const struct flag flags[] = {
    {"lazy", .help = "detach it even if busy; the daemon ends with its last user", 'l'},
    {"force", .help = "detach it even if busy, and end the daemon; its users get ENOTCONN", 'f'},
    {"no-save", .help = "leave the save= file as it is"},
    {0},
};

const struct command command_unmount = {
    .name = "unmount",
    .synopsis = "unmount [--lazy | --force] [--no-save] MOUNTPOINT",
    .purpose = "Write save=, unmount and wait for the daemon; or clear a dead mount",
    .flags = flags,
    .least = 1,
    .most = 1,
    .main = unmount_main,
};
