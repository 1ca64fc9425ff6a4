#include "fs/job/watch.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/control/crash_client.h"
#include "fs/control/watch_protocol.h"
#include "fs/job/message.h"
#include "fs/job/process.h"
#include "fs/mount/helper.h"

struct watcher {
    struct control *control;
    int channel;
};

static int ask(struct control *control, struct watch_call call, struct error *error)
{
    const struct control_request request = {COMMAND_WATCH, .body = &call, .size = sizeof call,
                                            .doing = "watch the command"};
    return control_ask(control, &request, error);
}

/* A descriptor that cannot be examined is taken to be on the mount, which blames nobody. */
static bool is_on_mount(const struct control *control, const struct seccomp_notif *call)
{
    g_autofree char *path =
        g_strdup_printf("/proc/%" PRIu32 "/fd/%d", call->pid, (int)call->data.args[0]);
    struct stat file;
    return stat(path, &file) ? errno != ENOENT || access("/proc/self", F_OK)
                             : file.st_dev == control->device;
}

/*
 * Fills in the range of an msync(2), if the call is sure to reach the daemon as one FSYNC. Any
 * other is left to cover its whole file.
 */
static bool find_range(const struct control *control, const struct seccomp_notif *call,
                       struct watch_call *out)
{
    const uint64_t address = call->data.args[0];
    const uint64_t length = call->data.args[1];
    g_autofree char *path = g_strdup_printf("/proc/%" PRIu32 "/maps", call->pid);
    g_autofree char *maps = NULL;
    if (!length || address % (uint64_t)getpagesize() ||
        (int)call->data.args[2] & ~(MS_SYNC | MS_INVALIDATE) ||
        !g_file_get_contents(path, &maps, NULL, NULL))
        return false;

    for (char *rest = maps, *line; (line = strsep(&rest, "\n"));) {
        uint64_t start, end, offset;
        unsigned major_number, minor_number;
        char mode[5]; /* such as "rw-s" */
        // NOLINTNEXTLINE(cert-err34-c): the kernel's numbers fit
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64, &start, &end,
                   mode, &offset, &major_number, &minor_number, &out->ino) != 7 ||
            address < start || address >= end)
            continue;
        out->start = offset + (address - start);
        out->end = out->start + length;
        return length <= end - address && mode[1] == 'w' && mode[3] == 's' &&
               makedev(major_number, minor_number) == control->device;
    }
    return false;
}

static void answer(struct control *control, int listener)
{
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call))
        return; /* A signal has taken the caller away. */

    const enum watched_call name = watch_filter_name(&call.data);
    struct watch_call range = {.step = WATCH_STEP_ANNOUNCE, .thread = call.pid};
    struct error error;
    int rc = 0;
    if (name == WATCHED_SYNC || (name == WATCHED_SYNCFS && is_on_mount(control, &call)))
        rc = control_crash(control, (struct crash_call){.step = CRASH_STEP_SYNC}, NULL, &error);
    else if (name == WATCHED_MSYNC && find_range(control, &call, &range))
        rc = ask(control, range, &error);
    if (rc)
        message_print("warning: %s", error.text);

    struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    (void)ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

/* Polls the channel, and a listener for each program that still has a process. */
static void *listen_to_programs(void *argument)
{
    const struct watcher *const watcher = argument;
    g_autoptr(GArray) events = g_array_new(FALSE, FALSE, sizeof(struct pollfd));
    g_array_append_vals(events, &(struct pollfd){watcher->channel, POLLIN, 0}, 1);
    while (events->len) {
        if (poll(&g_array_index(events, struct pollfd, 0), events->len, -1) < 0)
            continue;
        for (unsigned i = events->len; i--;) {
            const struct pollfd event = g_array_index(events, struct pollfd, i);
            if (event.revents & (POLLHUP | POLLERR)) {
                close(event.fd);
                g_array_remove_index(events, i);
            } else if (event.revents && event.fd != watcher->channel) {
                answer(watcher->control, event.fd);
            } else if (event.revents) {
                g_array_append_vals(events, &(struct pollfd){helper_receive(event.fd), POLLIN, 0},
                                    1);
            }
        }
    }
    return NULL;
}

/* The long call runs on the first thread, since the daemon can tell only when a process is gone. */
static _Noreturn void be_watcher(struct watcher *watcher)
{
    process_leave_job();
    pthread_t thread;
    struct error error;
    const int code = pthread_create(&thread, NULL, listen_to_programs, watcher);
    if (code)
        message_print("cannot watch system calls: %s", strerror(code));
    else if (ask(watcher->control, (struct watch_call){.step = WATCH_STEP_HARVEST}, &error))
        message_print("%s", error.text);
    else
        _exit(0);
    _exit(1);
}

int watch_begin(struct watch *watch, struct control *control, bool filters, struct error *error)
{
    const int rc = ask(control, (struct watch_call){.step = WATCH_STEP_BEGIN}, error);
    if (rc)
        return rc;
    int channel;
    const pid_t pid = process_fork(SIGKILL, &channel);
    if (pid == 0)
        be_watcher(&(struct watcher){control, channel});
    if (pid < 0)
        return error_system(error, -errno, "cannot start the process that watches the command");
    if (!filters)
        close(channel);
    *watch = (struct watch){pid, filters ? channel : 0};
    return 0;
}

bool watch_end(struct watch *watch, struct control *control)
{
    struct error error;
    if (!watch->pid)
        return true;
    if (ask(control, (struct watch_call){.step = WATCH_STEP_END}, &error))
        (void)kill(watch->pid, SIGKILL);
    int status = 0;
    (void)waitpid(watch->pid, &status, 0);
    if (watch->channel)
        close(watch->channel);
    *watch = (struct watch){0};
    return !status;
}
