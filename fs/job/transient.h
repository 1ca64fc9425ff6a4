/* A mount that lasts as long as one command, for `run` and `crashtest`. */
#pragma once

#include "fs/job/child.h"
#include "fs/job/daemon.h"

struct transient {
    struct daemon_plan plan;
    struct daemon daemon;
    struct sibling child; /* the daemon, for child_run() */
    struct daemon_report ready;
    int signal; /* an ending signal that came before the command could start, or 0 */
};

/*
 * Blocks the ending signals, and stores the former mask. Then completes the plan with the options,
 * and mounts by any route, a user namespace included; with SERVICE_COVERING, as cover.h describes.
 * Returns 0, or an exit status after printing the cause.
 */
int transient_start(struct transient *mount, struct options *options, sigset_t *mask);

/* Ends the daemon. Returns whether all went well with the mount, after saying what did not. */
bool transient_finish(struct transient *mount, bool summary);
