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
#include "fs/fuse/invalidation.h"

#define NOTIFIER_NAME "fuse-notifier"

/*
 * A notifier keeps a memfd open whose name is this, the mount's minor device number, a space and
 * the daemon's pid. So `rcufs unmount` can find one that has outlived its daemon and its guard.
 */
#define NOTIFIER_LABEL "rcufs-notifier "

/* Returns -EOPNOTSUPP if a guard could not take over from this daemon. */
int notifier_check(const struct session *session, struct error *error);

/*
 * Context: not a worker, and no lock that a request needs.
 * invalidation_send() from such a process, or from this thread if none can be started: a stale
 * cache is worse than the risk.
 */
int notifier_send(struct session *session, struct array *invalidations);

/* The same. *sender gets the id of the thread that sends, just before it begins. */
int notifier_send_watched(struct session *session, struct array *invalidations,
                          _Atomic pid_t *sender);
