/*
 * Telling a mount with crash= what its programs do that FUSE does not pass on.
 *
 * The watcher is a process beside the job. A program that is started with the watcher's channel
 * stops at each sync(2), syncfs(2) and msync(2) until the daemon has heard of the call. The watcher
 * also fetches the dirty pages of mappings for the daemon: see fs/fuse/harvest.h.
 */
#pragma once

#include "fs/control/client.h"
#include "fs/job/watch_filter.h"

/* Zeroed while no watcher runs. */
struct watch {
    pid_t pid;
    int channel; /* for a struct child_plan; 0 without filters */
};

/* Context: the ending signals are blocked. control is open on the mount's root. Without filters,
 * the watcher only fetches pages. */
int watch_begin(struct watch *watch, struct control *control, bool filters, struct error *error);

/*
 * Context: the watched programs are gone. Their calls would fail with ENOSYS from now on.
 * Returns whether the watcher has lasted until now.
 */
bool watch_end(struct watch *watch, struct control *control);
