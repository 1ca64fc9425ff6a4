/*
 * A stage is a directory outside the tree, where a clone or a load is built unseen. To graft one of
 * its entries is to rename it into the tree, so that all of it appears at once.
 */
#pragma once

#include "dcache/name.h"
#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"

/* Stages an empty directory under that name, for a load to fill. *dir is borrowed. */
int stage_directory(struct fs *fs, struct name name, uid_t uid, gid_t gid, struct inode **dir,
                    struct inode **stage);

/*
 * Context: a freeze. Stages a copy of source under that name or, if the name is empty, copies of
 * the directory's entries under theirs.
 */
int stage_clone(struct fs *fs, struct inode *source, struct name name, struct actor *actor,
                struct inode **stage);

/* Context: as for names_rename(). Moves the entry of that name to dir. */
int stage_graft(struct fs *fs, struct inode *stage, struct inode *dir, struct name name);

/* Context: outside fs_enter(). Frees it with what is left in it. */
void stage_free(struct fs *fs, struct inode *stage);
