/* Copies of inodes and trees that share file data. Context: a freeze. */
#pragma once

#include "fs/core/inode_impl.h"
#include "fs/snapshot/actor.h"

enum copy_purpose {
    COPY_CLONE,    /* new files, within the limits */
    COPY_SNAPSHOT, /* the same files under the same numbers, within the limits */
    COPY_FROZEN,   /* likewise, outside nr_inodes and past size if need be */
    COPY_SALVAGED, /* for copy_tree(): as COPY_FROZEN, with what is left of damaged files */
    COPY_RESTORED, /* the same files under new numbers, past the limits if need be */
    COPY_CRASHED,  /* the same files under the same numbers, past the limits if need be */
};

/* A directory's copy is empty, and a file's has the links of one name. */
int copy_inode(struct fs *fs, struct inode *from, enum copy_purpose purpose, struct inode **out);

/* Counts one more hard link to a copied file. Fails only for a purpose that keeps to the limits. */
int copy_add_name(struct fs *fs, struct inode *copy, enum copy_purpose purpose);

/*
 * As copy_inode(), but the names of one file share one copy. copies starts empty, and maps each
 * file that has several names to its copy. *out gets a reference.
 */
int copy_once(struct fs *fs, struct map *copies, struct inode *from, enum copy_purpose purpose,
              struct inode **out);

/*
 * Freezes top's tree. The copy is reachable only through *out; a directory is its own parent.
 * Fails at the first inode that actor may not read, with -EPERM at a device if actor is limited,
 * and with -EDAMAGED at a file that has lost data. Each sets the actor's where. A clone is the
 * actor's own.
 */
int copy_tree(struct fs *fs, struct inode *top, enum copy_purpose purpose, struct actor *actor,
              struct inode **out);
