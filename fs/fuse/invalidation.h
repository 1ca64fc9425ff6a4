/*
 * The messages that tell the kernel what has become stale. notifier.h sends them safely.
 * Each holds a reference to its inode, and is left out if the kernel has forgotten that meanwhile.
 */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "dcache/name.h"
#include "fs/fuse/session.h"

/* These append an invalidation to an array of bytes. */
int invalidation_add_name(struct array *invalidations, struct inode *dir, struct name name);
int invalidation_add_inode(struct array *invalidations, struct inode *inode, bool with_pages);
int invalidation_add_range(struct array *invalidations, struct inode *inode, uint64_t start,
                           uint64_t end);

/*
 * Has the kernel look the name up again, without dropping it or the mounts beneath it. Only for a
 * kernel with INIT_HAS_EXPIRE_ONLY: an older one would drop them.
 */
int invalidation_add_expiry(struct array *invalidations, struct inode *dir, struct name name);
#define INIT_HAS_EXPIRE_ONLY (UINT64_C(1) << 35)

/* Writes them to the kernel, and marks those that need not be written again. Takes no lock. */
int invalidation_send(const struct session *session, int connection, struct array *invalidations);

/*
 * Adds the address of each directory whose lock the kernel has taken to drop a name, as far as
 * memory allows. Whoever was at work there before has finished.
 */
void invalidation_list_locked(const struct array *invalidations, struct map *directories);

/* Context: no lock held. */
void invalidation_free(struct fs *fs, struct array *invalidations);
