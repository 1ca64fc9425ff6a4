/*
 * Getting out of the way of callers in another session.
 *
 * The scheduler may group processes by session. A worker cannot yield to a caller in another group,
 * and would spin away half of the CPU that they share. So a daemon whose callers are elsewhere
 * takes a session of its own, and lowers that group's weight. Sharing the callers' session is
 * faster still, and there is no way back, so it waits until they have been elsewhere for a while.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The governor's. Starts zeroed. */
struct autogroup {
    unsigned foreign; /* ticks in a row whose caller was in another session */
    bool settled;
};

/* Context: the process exists for the mount. caller has had a request served in this tick. */
void autogroup_review(struct autogroup *autogroup, pid_t caller);
