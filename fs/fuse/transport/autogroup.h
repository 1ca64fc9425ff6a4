/*
 * The scheduling group of the daemon's session.
 *
 * The scheduler may group processes by session, and then shares a CPU between the groups first. In
 * a group of its own, the daemon's idle-class worker cannot be starved by other programs.
 *
 * A worker cannot yield to a caller in another group, and would spin away half of the CPU that they
 * share. So a daemon whose callers are elsewhere takes a session of its own, and lowers that
 * group's weight. There is no way back into a session, so the daemon leaves only when it has a
 * reason.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Only the governor uses this. Starts zeroed. Context for all: the process exists for the mount. */
struct autogroup {
    unsigned foreign; /* ticks in a row whose caller was in another session */
    bool settled;
    bool isolated;
    uint64_t isolated_until; /* when to check that again */
};

/* Whether sessions count for this process, and it has or may take a session of its own. */
bool autogroup_may_isolate(void);

/* Takes that session. Returns whether the daemon now is a scheduling group of its own. */
bool autogroup_isolate(struct autogroup *autogroup);

/* caller has had a request served in this tick. */
void autogroup_review(struct autogroup *autogroup, pid_t caller);
