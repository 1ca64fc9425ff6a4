/*
 * Named snapshots of a directory. Each call is one instant, and changes nothing when it fails.
 *
 * Context: outside fs_enter(). Changes inside the directory are held back meanwhile, for a time
 * that grows with the number of inodes and blocks, and not with the bytes in them.
 */
#pragma once

#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"
#include "fs/snapshot/invalidator.h"
#include "fs/snapshot/scope.h"

#define SNAPSHOT_NAME_MAX 255
#define SNAPSHOT_LABEL_MAX (SNAPSHOT_NAME_MAX + sizeof "uid:4294967295:" - 1)

/* Each directory has its own names for each limited actor, and one set for all the others. */
struct snapshot_key {
    struct inode *dir;
    struct actor *actor;
    const char *name;
    struct scope scope; /* for a rollback or a diff; a path that is in neither tree gets -ENXIO */
};

/*
 * A name is 1 to SNAPSHOT_NAME_MAX bytes of UTF-8 without control characters, or gets -EINVAL.
 * A limited actor gets -EDQUOT unless it may write to some directory of the tree.
 */
int snapshot_take(struct fs *fs, struct snapshot_key key, bool replace);

/* key.name is any that snapshot_list() gives. Deleting or replacing fs->base gets -ETXTBSY. */
int snapshot_delete(struct fs *fs, struct snapshot_key key);

/*
 * Appends the names, oldest first, each with its NUL. key.name is not used. An unlimited actor also
 * gets those of the limited ones, as "uid:NUMBER:NAME".
 */
int snapshot_list(struct fs *fs, struct snapshot_key key, struct array *names);

/* May take use past the limits, since files that are still open keep their space. */
int snapshot_rollback(struct fs *fs, struct snapshot_key key,
                      const struct invalidator *invalidator);

/* stage_clone() of the snapshot's tree. Returns -ESRCH if there is no such snapshot. */
int snapshot_stage(struct fs *fs, struct snapshot_key key, struct name name, struct inode **stage);

/* coded is as for diff_trees(), and covers the whole tree whatever the scope. */
int snapshot_diff(struct fs *fs, struct snapshot_key key, struct array *coded);

/* The part of size= that deleting every snapshot would free. It is a running total. */
uint64_t snapshot_space(struct fs *fs);
