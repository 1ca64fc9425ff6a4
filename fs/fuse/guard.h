/*
 * The guard fails every request once the daemon has died, for as long as a notifier is left.
 *
 * A notifier can wait, unkillably, for a lock whose holder waits for the daemon, and its descriptor
 * keeps the connection open meanwhile. Failing the holder's request lets them all go. The OOM
 * killer takes every process that shares its victim's memory, so a daemon's guard is a small
 * program of its own. It starts with the first notifier and ends with the session.
 *
 * A stuck notifier keeps the dead daemon's memory in use. So the guard takes all its pages at its
 * start: asking for one later would stall it, and make it the OOM killer's next victim.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "fs/fuse/channel.h"

/* A program that serves with config.daemon runs guard_main(argv[1]) if this is its argv[0]. */
#define GUARD_NAME "fuse-guard"

#define GUARD_BODY_BYTES 4096
#define GUARD_PARTS (1 + REQUEST_MAX / GUARD_BODY_BYTES)

/* What a guard watches. */
struct guard_post {
    int lifeline; /* a pipe that hangs up when the daemon is gone, or has a byte to dismiss it */
    int connection;
    int notifiers; /* a pipe that hangs up when they are gone too; or -1 to stay for good */
    bool shared;   /* connection is the daemon's own, not a clone */

    /* A request's header is kept, and the rest is read over and over the same bytes. */
    struct fuse_in_header request;
    char body[GUARD_BODY_BYTES];
    struct iovec parts[GUARD_PARTS];
};

/* Makes only system calls, so it can run on another thread's thread-local storage. */
void guard_stand(struct guard_post *post);

int guard_main(const char *kind);

/* The daemon's end. Starts zeroed. */
struct guard {
    pthread_mutex_t lock;
    pid_t pid; /* 0 if there is none, and then the descriptors are not open */
    int lifeline, connection, notifiers;
};

/*
 * Starts the guard if it does not run, on a clone of the daemon's connection if may_clone. Gives
 * the caller copies of the connection to notify on, and of the pipe that a notifier keeps open.
 * Returns false if it cannot.
 */
bool guard_engage(struct guard *guard, int original, bool may_clone, int *connection,
                  int *notifiers);

/* Context: no notifier runs. */
void guard_dismiss(struct guard *guard);
