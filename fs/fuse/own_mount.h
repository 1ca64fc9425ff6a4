/*
 * Which of the mounts in the daemon's namespace is its own.
 *
 * An inherited descriptor does not say. So a helper process asks FUSE mounts for an xattr with a
 * random name, and the mount through which that question reaches this daemon is the one. A mount
 * that had answered anybody before this daemon served is another's, and is left alone, since its
 * daemon might hang.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/array.h"

/* Starts zeroed. */
struct own_mount {
    _Atomic dev_t device;         /* 0 while it is unknown */
    struct array others;          /* of dev_t: the mounts that are left alone */
    pthread_mutex_t lock;         /* held throughout a search; no worker takes it */
    _Atomic uint64_t question;    /* the number in the xattr's name, until a worker has heard it */
    _Atomic uint64_t next_search; /* thread_clock() */
};

/* Context: the kernel's INIT has not been answered. device may be 0. */
void own_mount_init(struct own_mount *own, dev_t device);

void own_mount_destroy(struct own_mount *own);

/* Whether own_mount_find() could return true now. A search that has failed is not soon repeated. */
bool own_mount_may_be_found(const struct own_mount *own);

/* Context: the workers run, and this is none of them. Returns whether the device is known. */
bool own_mount_find(struct own_mount *own);

/* For the name in each GETXATTR. */
void own_mount_hear(struct own_mount *own, const char *name);
