/* A mount that lasts as long as one command, for `run` and `crashtest`. */
#pragma once

#include "fs/job/child.h"
#include "fs/job/daemon.h"

struct transient {
    struct daemon_plan plan;
    struct daemon daemon;
    struct daemon_report ready;
    int signal; /* that came before the command could start */
};

/*
 * Context: the ending signals are blocked. Mounts as the plan says by any route, a user namespace
 * included; with SERVICE_COVERING, as cover.h describes. Prints why, if it fails.
 */
int transient_start(struct transient *mount);

/* Ends the daemon. Returns whether all went well with the mount, after saying what did not. */
bool transient_finish(struct transient *mount, struct sibling *daemon, bool summary);
