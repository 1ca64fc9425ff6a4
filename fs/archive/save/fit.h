/*
 * Whether a tree would load again.
 *
 * A mount can hold more than its options allow: it may have been resized, and mapped pages, a
 * rollback or a crash can overdraw its limits. An archive of that must not replace one that loads.
 */
#pragma once

#include "base/error.h"
#include "fs/core/fs.h"

/*
 * Context: root is a frozen copy. size takes the place of the mount's size=.
 * Returns -EFBIG if a load would run out of room, and names the limit; or -ENOMEM.
 */
int fit_check(struct fs *fs, struct inode *root, uint64_t size, struct error *error);
