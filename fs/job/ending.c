#include "fs/job/ending.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Without a watch, a daemon that takes longer than this is thought to be serving still. */
#define UNWATCHED_MS 10000

struct ending ending_watch(const struct control *control)
{
    struct ending ending = {inotify_init1(IN_CLOEXEC), -1};
    if (ending.watch >= 0 && inotify_add_watch(ending.watch, control->path, IN_UNMOUNT) < 0) {
        close(ending.watch);
        ending.watch = -1;
    }
    /* In another PID namespace, the daemon's pid would name an unrelated process. */
    if (control->hello.is_daemon && control_shares_pids(control))
        ending.process = (int)syscall(SYS_pidfd_open, control->hello.pid, 0);
    return ending;
}

static bool is_readable(int fd, int timeout_ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms)) > 0;
}

bool ending_await(const struct ending *ending)
{
    if (ending->watch >= 0 && !is_readable(ending->watch, 0))
        return false;
    return ending->process < 0 ||
           is_readable(ending->process, ending->watch < 0 ? UNWATCHED_MS : -1);
}

bool ending_force(const struct ending *ending)
{
    if (syscall(SYS_pidfd_send_signal, ending->process, SIGTERM, NULL, 0) < 0)
        return errno == ESRCH;
    (void)is_readable(ending->process, UNWATCHED_MS);
    return true;
}
