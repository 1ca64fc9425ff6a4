/*
 * Sending invalidations without the risk of a hung mount.
 *
 * Invalidating a name or a page waits, unkillably, for a lock whose holder may be waiting for the
 * daemon. A daemon that was killed in that wait would keep the connection open and hang them all.
 * So a short-lived process does the waiting, and the guard (guard.h) fails every request if the
 * daemon dies meanwhile. A host of the library has no program to run as the guard, so there a
 * second thread of the notifier does that.
 */
#pragma once

#include "base/error.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/invalidation.h"

#define NOTIFIER_NAME "fuse-notifier"

/*
 * A notifier keeps a memfd open whose name is this, the mount's minor device number, a space and
 * the daemon's pid. So `rcufs unmount` can find one that has outlived its daemon and its guard.
 */
#define NOTIFIER_LABEL "rcufs-notifier "

/* Returns -EOPNOTSUPP if a guard could not take over from this daemon. */
int notifier_check(const struct session *session, struct error *error);

/* Makes only system calls, and returns 0 or a negative errno. */
typedef int notifier_job(void *context, int connection);

#define NOTIFIER_NOT_RUN 1

/*
 * Context: not a worker, and no lock that a request needs.
 * Runs the job in such a process, and returns its result or NOTIFIER_NOT_RUN.
 */
int notifier_run(struct session *session, notifier_job *job, void *context);

/*
 * Context: as for notifier_run().
 * invalidation_send() from such a process, or from this thread if none can be started: a stale
 * cache is worse than the risk.
 */
int notifier_send(struct session *session, struct array *invalidations);

/* The same, and sets *sender to the thread that sends, just before that begins. */
int notifier_send_watched(struct session *session, struct array *invalidations,
                          _Atomic pid_t *sender);

/* An errand that has the kernel write back and drop a range of a file's pages. */
struct page_drop {
    struct errand errand;
    struct array invalidations; /* holds a reference to the inode */
    struct inode *inode;
    unsigned mark;
    _Atomic pid_t sender; /* the thread that sends, set just before it begins */
    bool was_blocked;     /* for whoever watches that thread */
    int rc;               /* of the sending, once the errand is done */
};

/*
 * Context: as for errand_start(). Returns the errand of a struct page_drop, or NULL.
 * mark is 0, or an enum cache_mark that the errand takes off the inode once the pages have gone.
 */
struct errand *notifier_drop_pages(struct session *session, struct inode *inode, uint64_t start,
                                   uint64_t end, unsigned mark);
