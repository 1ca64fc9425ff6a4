/* The inodes that the kernel knows, apart from the root and those that a crash has killed. */
#pragma once

#include "base/array.h"
#include "fs/core/fs.h"

/* Whether it is from before a crash. Nothing may read or change it. */
bool known_is_killed(const struct inode *inode);

/* Calls visit for each that may have pages, until that fails. O(inodes). */
int known_visit_files(struct fs *fs, int (*visit)(void *context, struct inode *inode),
                      void *context);

/* Fills an empty array with references. O(inodes). Release it even if this fails. */
int known_collect(struct fs *fs, struct array *known);
void known_release(struct fs *fs, struct array *known);

static inline struct inode *known_at(const struct array *known, size_t index)
{
    return ((struct inode **)known->items)[index];
}
