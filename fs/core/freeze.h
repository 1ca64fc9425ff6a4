/*
 * Holding part of a tree still, so that it can be copied or replaced at one instant.
 *
 * Whoever works on a mounted filesystem claims each inode that it names, from its first step to
 * its last, however long it waits in between. A freeze takes inodes one by one, parents first: it
 * shuts new claims out, waits for the old ones, and lets go of all the inodes together. So it sees
 * no change half done, and delays nobody outside its subtree.
 *
 * The library's calls name paths, not inodes. A freeze of a filesystem that is not mounted
 * therefore shuts everybody out of fs_enter() instead.
 */
#pragma once

#include <stdbool.h>

#include "fs/core/fs.h"

enum claim {
    CLAIM_WRITE,
    CLAIM_READ, /* for a read whose result must reach its cache before any rollback */
};

/* Fails, without waiting, if the inode is frozen against that claim. */
bool freeze_try_claim(struct fs *fs, struct inode *inode, enum claim claim);
void freeze_unclaim(struct inode *inode, enum claim claim);

enum freeze_kind {
    FREEZE_WRITES,
    FREEZE_ALL,
};

/* Context: outside fs_enter(), and no lock. There is one freeze at a time. */
void freeze_begin(struct fs *fs, enum freeze_kind kind);

/*
 * Context: the freeze, and no inode's lock. Afterwards the inode's data, xattrs and entries stay as
 * they are. Its link count and ctime can still change through a name outside the subtree.
 */
void freeze_inode(struct fs *fs, struct inode *inode);

void freeze_end(struct fs *fs);
