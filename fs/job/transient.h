/* A mount that lasts as long as one command, for `run`, `crashtest` and `faulttest`. */
#pragma once

#include "fs/job/daemon.h"
#include "fs/job/relay.h"

struct transient {
    struct daemon_plan plan;
    struct daemon daemon;
    struct sibling child; /* the daemon, for relay_run() */
    struct daemon_report ready;
    int signal; /* an ending signal that came before the command could start, or 0 */
};

/* at and over are the values of those flags, or NULL. An error is the user's misuse of them. */
int transient_plan(struct transient *mount, struct options *options, const char *at,
                   const char *over, struct error *error);

/*
 * Blocks the ending signals, and stores the former mask. Then mounts by any route, a user namespace
 * included; with SERVICE_COVERING, as cover.h describes.
 * Returns 0, or an exit status after printing the cause.
 */
int transient_start(struct transient *mount, sigset_t *mask);

/* Ends the daemon. Returns whether all went well with the mount, after saying what did not. */
bool transient_finish(struct transient *mount, bool summary);
