/*
 * Sending invalidations without the risk of a hung mount.
 *
 * Invalidating a name waits, unkillably, for its directory's lock, whose holder may be waiting for
 * the daemon. A daemon that was killed in that wait would keep the connection open and hang them
 * all. So a short-lived process does the waiting and, if the daemon dies meanwhile, fails every
 * request in its place.
 */
#pragma once

#include "base/error.h"
#include "fs/fuse/invalidation.h"
#include "fs/fuse/session.h"

/* Returns -EOPNOTSUPP if such a process could not take over from this daemon. */
int notifier_check(const struct session *session, struct error *error);

/*
 * Context: not a worker, and no lock that a request needs.
 * invalidation_send() from such a process, or from this thread if none can be started: a stale
 * cache is worse than the risk.
 */
int notifier_send(const struct session *session, struct array *invalidations);
