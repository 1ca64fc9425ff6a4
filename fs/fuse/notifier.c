#include "fs/fuse/notifier.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/tsan.h"
#include "fs/core/export.h"

/*
 * The notifier shares the daemon's memory, so that starting it costs the same however much is
 * stored, and has its own descriptors. Its threads borrow the thread-local storage of the caller,
 * which sleeps until they are gone, so they do nothing but system calls.
 */

#define STACK_BYTES 65536

struct delivery {
    const struct session *session;
    notifier_job *job;
    void *context;
    int connection;
    int pipe;                /* the guard's pipe of notifiers, or else post->lifeline */
    struct guard_post *post; /* NULL unless the notifier is its own guard */
    char label[48];
    int rc;
    alignas(16) char stack[STACK_BYTES], guard_stack[STACK_BYTES];
};

TSAN_UNSEEN static int stand_guard(void *post)
{
    guard_stand(post);
    return 0;
}

static bool close_between(unsigned first, unsigned end)
{
    return first == end || !syscall(SYS_close_range, first, end - 1, 0);
}

static int deliver(void *argument)
{
    struct delivery *const delivery = argument;
    const unsigned low = (unsigned)MIN(delivery->connection, delivery->pipe);
    const unsigned high = (unsigned)MAX(delivery->connection, delivery->pipe);

    /* Neither a signal to the daemon's group nor one to its name should reach this process. */
    setpgid(0, 0);
    prctl(PR_SET_NAME, NOTIFIER_NAME);
    if (close_between(0, low) && close_between(low + 1, high) && close_between(high + 1, INT_MAX) &&
        (!delivery->post ||
         clone_sharing_memory(stand_guard, delivery->guard_stack + STACK_BYTES,
                              CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD,
                              delivery->post) > 0)) {
        syscall(SYS_memfd_create, delivery->label, 0);
        delivery->rc = delivery->job(delivery->context, delivery->connection);
    }
    return (int)syscall(SYS_exit_group, 0);
}

int notifier_check(const struct session *session, struct error *error)
{
    if (session->kernel_flags & INIT_HAS_RESEND)
        return 0;
    AUTO(fd_close) const int clone = session_clone_connection(session);
    if (clone < 0)
        return error_set(error, -EOPNOTSUPP,
                         "before Linux 6.9 this needs a daemon that can open /dev/fuse");
    return 0;
}

static void start_and_wait(struct delivery *delivery)
{
    /* Without an exit signal, a program that uses the library and calls wait() cannot see it. */
    const pid_t pid = clone_sharing_memory(deliver, delivery->stack + STACK_BYTES,
                                           CLONE_VM | CLONE_VFORK, delivery);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, (int)__WCLONE));
}

static void run_as_own_guard(struct delivery *delivery)
{
    int lifeline[2];
    struct guard_post *const post = delivery->post = malloc(sizeof *post);
    if (post && !pipe2(lifeline, O_CLOEXEC)) {
        AUTO(fd_close) const int cloned = session_clone_connection(delivery->session);
        post->lifeline = delivery->pipe = lifeline[0];
        post->connection = delivery->connection =
            cloned < 0 ? delivery->session->connection : cloned;
        post->notifiers = -1;
        post->shared = cloned < 0;
        start_and_wait(delivery);
        close(lifeline[0]);
        close(lifeline[1]);
    }
    free(post);
}

int notifier_run(struct session *session, notifier_job *job, void *context)
{
    struct delivery *const delivery = malloc(sizeof *delivery);
    if (!delivery)
        return NOTIFIER_NOT_RUN;
    delivery->session = session;
    delivery->job = job;
    delivery->context = context;
    delivery->post = NULL;
    delivery->rc = NOTIFIER_NOT_RUN;
    (void)snprintf(delivery->label, sizeof delivery->label, NOTIFIER_LABEL "%u %d",
                   minor(session->mount.device), getpid());

    if (session->config.daemon &&
        guard_engage(&session->guard, session->connection, !session->config.covers_dev,
                     &delivery->connection, &delivery->pipe)) {
        start_and_wait(delivery);
        close(delivery->connection);
        close(delivery->pipe);
    } else {
        run_as_own_guard(delivery);
    }
    const int rc = delivery->rc;
    free(delivery);
    return rc;
}

struct sending {
    const struct session *session;
    struct array *invalidations;
    _Atomic pid_t *sender;
};

static int send_all(void *context, int connection)
{
    const struct sending *const sending = context;
    *sending->sender = (pid_t)syscall(SYS_gettid);
    return invalidation_send(sending->session, connection, sending->invalidations);
}

int notifier_send_watched(struct session *session, struct array *invalidations,
                          _Atomic pid_t *sender)
{
    struct sending sending = {session, invalidations, sender};
    const int rc = invalidations->count ? notifier_run(session, send_all, &sending) : 0;
    return rc == NOTIFIER_NOT_RUN ? send_all(&sending, session->connection) : rc;
}

int notifier_send(struct session *session, struct array *invalidations)
{
    _Atomic pid_t sender;
    return notifier_send_watched(session, invalidations, &sender);
}

static void drop_pages(struct errand *errand)
{
    struct page_drop *const drop = (struct page_drop *)errand;
    drop->rc = notifier_send_watched(errand->session, &drop->invalidations, &drop->sender);
    (void)export_unmark(drop->inode, drop->mark);
    invalidation_free(errand->session->fs, &drop->invalidations);
}

struct errand *notifier_drop_pages(struct session *session, struct inode *inode, uint64_t start,
                                   uint64_t end, unsigned mark)
{
    struct array invalidations = {0};
    struct page_drop *const drop = malloc(sizeof *drop);
    if (!drop || invalidation_add_range(&invalidations, inode, start, end)) {
        free(drop);
        return NULL;
    }
    *drop = (struct page_drop){.invalidations = invalidations, .inode = inode, .mark = mark};
    if (errand_start(session, &drop->errand, drop_pages))
        return &drop->errand;
    invalidation_free(session->fs, &invalidations);
    return NULL;
}
