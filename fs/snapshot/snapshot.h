/*
 * Clones, snapshots and rollback. Each is one instant, and changes nothing when it fails.
 *
 * Context: outside fs_enter(). Changes are held back meanwhile, for a time that grows with the
 * number of inodes and blocks, and not with the bytes in them.
 */
#pragma once

#include "base/array.h"
#include "fs/snapshot/invalidator.h"

#define SNAPSHOT_NAME_MAX 255

/* Context: a freeze. Tells the invalidator of the name and of dir, and of no path. */
int snapshot_clone(struct fs *fs, struct inode *source, struct inode *dir, struct name name,
                   const struct invalidator *invalidator);

/* A name is 1 to SNAPSHOT_NAME_MAX bytes of UTF-8 without control characters, or gets -EINVAL. */
int snapshot_take(struct fs *fs, const char *name);
int snapshot_delete(struct fs *fs, const char *name);

/* Appends the names, oldest first, each with its NUL. */
int snapshot_list(struct fs *fs, struct array *names);

/* May take use past the limits, since files that are still open keep their space. */
int snapshot_rollback(struct fs *fs, const char *name, const struct invalidator *invalidator);
