/* What has changed in a tree since a snapshot, by path. */
#pragma once

#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"

#define DIFF_BYTES_MAX ((size_t)256 << 20)

/*
 * Context: a freeze. Appends to changes, in no order: 'A', 'M' or 'D', a path from top, and a NUL.
 * Returns -E2BIG once they take more than DIFF_BYTES_MAX.
 */
int diff_trees(struct fs *fs, struct inode *top, struct inode *saved, struct actor *actor,
               struct array *changes);

/* Appends a pointer to each of those to order, sorted by path. */
int diff_sort(const struct array *changes, struct array *order);
