#include "fs/fuse/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/thread.h"
#include "base/tsan.h"

#define NOTIFY_RESEND 7 /* Linux 6.9 */
#define KIND_SHARED "shared"

TSAN_UNSEEN static void refuse_requests(struct guard_post *post)
{
    /* Closing the daemon's descriptor fails what it had read, unless this one is the same. */
    const struct fuse_out_header resend = {sizeof resend, NOTIFY_RESEND, 0};
    if (post->shared)
        syscall(SYS_write, post->connection, &resend, sizeof resend);
    while (syscall(SYS_readv, post->connection, post->parts, GUARD_PARTS) > 0) {
        const struct fuse_out_header refusal = {sizeof refusal, -ENOTCONN, post->request.unique};
        syscall(SYS_write, post->connection, &refusal, sizeof refusal);
    }
}

/* The C library's poll() would touch the thread-local storage. */
TSAN_UNSEEN void guard_stand(struct guard_post *post)
{
    post->parts[0] = (struct iovec){&post->request, sizeof post->request};
    for (size_t i = 1; i < GUARD_PARTS; i++)
        post->parts[i] = (struct iovec){post->body, sizeof post->body};

    struct pollfd lifeline = {post->lifeline, POLLIN, 0};
    while (syscall(SYS_ppoll, &lifeline, 1, NULL, NULL, 0) <= 0)
        continue;
    if (lifeline.revents & POLLIN)
        return;

    struct pollfd watched[] = {{post->connection, POLLIN, 0}, {post->notifiers, 0, 0}};
    do {
        refuse_requests(post);
        syscall(SYS_ppoll, watched, 2, &(struct timespec){.tv_nsec = 100000000}, NULL, 0);
    } while (!(watched[0].revents & POLLERR) && !watched[1].revents);
}

int guard_main(const char *kind)
{
    struct guard_post post = {.lifeline = STDIN_FILENO,
                              .connection = STDOUT_FILENO,
                              .notifiers = STDERR_FILENO,
                              .shared = !strcmp(kind, KIND_SHARED)};
    (void)mlockall(MCL_CURRENT);
    (void)prctl(PR_SET_NAME, GUARD_NAME, 0, 0, 0);
    if (!chdir("/"))
        guard_stand(&post);
    return EXIT_SUCCESS;
}

static void close_each(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
}

static bool start(struct guard *guard, int original, bool may_clone)
{
    int lifeline[] = {-1, -1};
    int notifiers[] = {-1, -1};
    const int cloned = may_clone ? channel_clone(original) : -1;
    const int connection = cloned < 0 ? fcntl(original, F_DUPFD_CLOEXEC, 0) : cloned;
    const char *const arguments[] = {GUARD_NAME, cloned < 0 ? KIND_SHARED : "cloned", NULL};
    /* Only SIGKILL reaches the guard, and only if it is sent to that very process. */
    if (connection >= 0 && !pipe2(lifeline, O_CLOEXEC) && !pipe2(notifiers, O_CLOEXEC))
        guard->pid =
            thread_spawn_self(arguments, (int[]){lifeline[0], connection, notifiers[0]}, 3);
    close_each((int[]){lifeline[0], notifiers[0]}, 2);
    if (!guard->pid)
        close_each((int[]){lifeline[1], connection, notifiers[1]}, 3);
    guard->lifeline = lifeline[1];
    guard->connection = connection;
    guard->notifiers = notifiers[1];
    return guard->pid;
}

static bool is_dead(const struct guard *guard)
{
    return poll(&(struct pollfd){guard->lifeline, 0, 0}, 1, 0) > 0;
}

void guard_dismiss(struct guard *guard)
{
    if (!guard->pid)
        return;
    if (is_dead(guard) || write(guard->lifeline, "", 1) == 1)
        TEMP_FAILURE_RETRY(waitpid(guard->pid, NULL, 0));
    close_each((int[]){guard->lifeline, guard->connection, guard->notifiers}, 3);
    guard->pid = 0;
}

bool guard_engage(struct guard *guard, int original, bool may_clone, int *connection,
                  int *notifiers)
{
    MUTEX_GUARD(&guard->lock);
    if (guard->pid && is_dead(guard))
        guard_dismiss(guard);
    const bool runs = guard->pid || start(guard, original, may_clone);
    *connection = runs ? fcntl(guard->connection, F_DUPFD_CLOEXEC, 0) : -1;
    *notifiers = runs ? fcntl(guard->notifiers, F_DUPFD_CLOEXEC, 0) : -1;
    if (*connection >= 0 && *notifiers >= 0)
        return true;
    close_each((int[]){*connection, *notifiers}, 2);
    return false;
}
