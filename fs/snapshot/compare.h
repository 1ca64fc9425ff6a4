/* Whether an inode is as a snapshot has it. Context: live is frozen, and not locked. */
#pragma once

#include "fs/core/inode_impl.h"

/*
 * True only if the two are equal; equal ones may still give false. For a directory it compares the
 * names, but not the inodes that they lead to.
 */
static inline bool compare_is_untouched(const struct inode *live, const struct inode *saved)
{
    return live->lineage == saved->lineage && live->generation == saved->generation;
}

/* Whether inode has an xattr with the name and the value of wanted. */
bool compare_has_xattr(const struct inode *inode, const struct xattr *wanted);

/* Type, mode, owner, flags and xattrs. */
bool compare_metadata(const struct inode *live, const struct inode *saved);

/* For two inodes with equal metadata: size, mtime, a device's number and a symlink's target. */
bool compare_outline(const struct inode *live, const struct inode *saved);

/* For two files with equal outlines. Returns 1 if their bytes are equal, 0, or an error. */
int compare_bytes(struct fs *fs, struct inode *live, struct inode *saved);
