/*
 * Which of the mounts in the daemon's namespace is its own.
 *
 * An inherited descriptor does not say. So a helper process asks FUSE mounts for an xattr with a
 * random name, and the mount through which that question reaches this daemon is the one. The
 * newest mount is the likeliest, so the others are seldom asked.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/array.h"

/* Starts zeroed, but for a device that is known. */
struct own_mount {
    _Atomic dev_t device;         /* 0 while it is unknown */
    struct array hung;            /* of dev_t: mounts that have held a helper up, and get no more */
    pthread_mutex_t lock;         /* held throughout a search; no worker takes it */
    _Atomic uint64_t question;    /* the number in the xattr's name, until a worker has heard it */
    _Atomic uint64_t next_search; /* thread_clock() */
};

/* Whether own_mount_find() could return true now. A search that has failed is not soon repeated. */
bool own_mount_may_be_found(const struct own_mount *own);

/* Context: the workers run, and this is none of them. Returns whether the device is known. */
bool own_mount_find(struct own_mount *own);

/* For the name in each GETXATTR. */
void own_mount_hear(struct own_mount *own, const char *name);

void own_mount_destroy(struct own_mount *own);
