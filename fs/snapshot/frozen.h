/* A private copy of a tree at one instant, to read at leisure. It shares file data. */
#pragma once

#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"

/*
 * Context: outside fs_enter(). Works on a full filesystem.
 * *root is read with the usual operations; hard links in it share an st_ino.
 * *change_count is what fs_change_count() was just before that instant.
 * A file that has lost data gets -EDAMAGED, unless salvage is set.
 */
int frozen_take(struct fs *fs, struct inode *top, struct actor *actor, bool salvage,
                struct inode **root, uint64_t *change_count);

/* Context: outside fs_enter(), with no reference left to anything in the copy. */
void frozen_drop(struct fs *fs, struct inode *root);
