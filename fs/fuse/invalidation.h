/*
 * Telling the kernel what a clone or a rollback has made stale.
 *
 * Invalidating a name waits, unkillably, for its directory's lock, whose holder may be waiting for
 * the daemon. A daemon that was killed in that wait would keep the connection open and hang them
 * all. So the daemon only writes the invalidations down, and a process of the client's delivers
 * them.
 */
#pragma once

#include "base/array.h"
#include "dcache/name.h"
#include "fs/fuse/channel.h"

/* These append an invalidation to an array of bytes. */
int invalidation_add_name(struct array *invalidations, uint64_t dir_id, struct name name);
int invalidation_add_inode(struct array *invalidations, uint64_t id, bool with_pages);

/* Writes them to the kernel, and marks those that need not be written a second time. */
int invalidation_send(int connection, char *invalidations, size_t length);

struct delivery {
    int connection;
    bool shared; /* connection is the daemon's own, not a clone */
    int socket;  /* hangs up when the daemon is gone */
    int base;    /* the directory that the paths start from */
    char *invalidations;
    size_t invalidations_length;
    const char *paths;
    size_t paths_length;
};

/*
 * Context: a process that exits soon afterwards; delivery lives until then.
 * If the daemon dies meanwhile, this fails every request in its place.
 */
int invalidation_deliver(struct delivery *delivery);
