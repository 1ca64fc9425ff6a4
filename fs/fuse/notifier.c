/*
 * The notifier shares the daemon's memory, so that starting it costs the same however much is
 * stored, and has its own descriptors. Its two threads borrow the thread-local storage of the
 * caller, which sleeps until they are gone, so they do nothing but system calls.
 */
#include "fs/fuse/notifier.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOTIFY_RESEND 7 /* Linux 6.9 */
#define STACK_BYTES 65536
#define NOT_SENT 1

struct delivery {
    const struct session *session;
    int connection;
    bool shared;  /* connection is the daemon's own, not a clone */
    int lifeline; /* a pipe that hangs up when the daemon is gone */
    struct array *invalidations;
    int rc;
    alignas(16) char stack[STACK_BYTES], guard_stack[STACK_BYTES];
    uint64_t buffer[REQUEST_MAX / sizeof(uint64_t)];
};

/* The C library's poll() would touch the borrowed storage. */
static int await_events(int fd, struct timespec *timeout)
{
    struct pollfd watched = {fd, POLLIN, 0};
    return syscall(SYS_ppoll, &watched, 1, timeout, NULL, 0) > 0 ? watched.revents : 0;
}

static int stand_guard(void *argument)
{
    struct delivery *const delivery = argument;
    const int connection = delivery->connection;
    const struct fuse_in_header *const in = (const void *)delivery->buffer;
    while (!await_events(delivery->lifeline, NULL))
        continue;

    do {
        /* Closing the daemon's descriptor fails what it had read, unless this one is the same. */
        const struct fuse_out_header resend = {sizeof resend, NOTIFY_RESEND, 0};
        if (delivery->shared)
            syscall(SYS_write, connection, &resend, sizeof resend);
        while (syscall(SYS_read, connection, delivery->buffer, sizeof delivery->buffer) > 0) {
            const struct fuse_out_header refusal = {sizeof refusal, -ENOTCONN, in->unique};
            syscall(SYS_write, connection, &refusal, sizeof refusal);
        }
    } while (!(await_events(connection, &(struct timespec){.tv_nsec = 100000000}) & POLLERR));
    return 0;
}

static bool close_between(unsigned first, unsigned end)
{
    return first == end || !syscall(SYS_close_range, first, end - 1, 0);
}

static int deliver(void *argument)
{
    struct delivery *const delivery = argument;
    const unsigned low = (unsigned)MIN(delivery->connection, delivery->lifeline);
    const unsigned high = (unsigned)MAX(delivery->connection, delivery->lifeline);
    /* Neither a signal to the daemon's group nor one to its name should reach this process. */
    setpgid(0, 0);
    prctl(PR_SET_NAME, "fuse-notifier");
    if (close_between(0, low) && close_between(low + 1, high) && close_between(high + 1, INT_MAX) &&
        clone(stand_guard, delivery->guard_stack + STACK_BYTES,
              CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD, delivery) > 0)
        delivery->rc =
            invalidation_send(delivery->session, delivery->connection, delivery->invalidations);
    return (int)syscall(SYS_exit_group, 0);
}

int notifier_check(const struct session *session, struct error *error)
{
    if (session->kernel_flags & INIT_HAS_RESEND)
        return 0;
    const int clone = session_clone_connection(session);
    if (clone < 0)
        return error_set(error, -EOPNOTSUPP,
                         "before Linux 6.9 this needs a daemon that can open /dev/fuse");
    close(clone);
    return 0;
}

static int send_from_process(const struct session *session, struct array *invalidations)
{
    int lifeline[2];
    struct delivery *const delivery = malloc(sizeof *delivery);
    if (!delivery || pipe2(lifeline, O_CLOEXEC)) {
        free(delivery);
        return NOT_SENT;
    }
    const int cloned = session_clone_connection(session);
    delivery->connection = cloned < 0 ? session->connection : cloned;
    delivery->session = session;
    delivery->shared = cloned < 0;
    delivery->lifeline = lifeline[0];
    delivery->invalidations = invalidations;
    delivery->rc = NOT_SENT;

    /* Without an exit signal, a program that uses the library and calls wait() cannot see it. */
    const pid_t pid =
        clone(deliver, delivery->stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, delivery);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, (int)__WCLONE));

    const int rc = delivery->rc;
    free(delivery);
    close(lifeline[0]);
    close(lifeline[1]);
    if (cloned >= 0)
        close(cloned);
    return rc;
}

int notifier_send(const struct session *session, struct array *invalidations)
{
    const int rc = invalidations->count ? send_from_process(session, invalidations) : 0;
    return rc == NOT_SENT ? invalidation_send(session, session->connection, invalidations) : rc;
}
