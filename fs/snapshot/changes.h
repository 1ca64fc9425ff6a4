/*
 * The steps from one tree to another, within a scope, and carrying them out on a private tree.
 *
 * Unlike a diff, this reads no file's bytes. It lists every inode that may have changed, every
 * other name of such a file, and the directories that lead to them.
 */
#pragma once

#include "base/array.h"
#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"
#include "fs/snapshot/scope.h"

/* In a list the top comes first, and a directory comes just before what is in it. */
struct change {
    char *path;         /* from malloc() */
    size_t parent;      /* the index of its directory's change */
    struct inode *from; /* borrowed from the old tree, or NULL */
    struct inode *to;   /* a private copy from the new tree, or NULL; hard links share a copy */
    bool in_scope;      /* if not, it only leads to the scope, and to is a directory or NULL */
    bool damaged;       /* see file_is_damaged() */
};

static inline struct change *changes_at(const struct array *changes, size_t index)
{
    return (struct change *)changes->items + index;
}

/* The last component of its path. */
const char *change_name(const struct change *change);

/*
 * Context: a freeze, which this extends to what it reads of to; and nothing changes from.
 * Fills changes, which is empty. changes_free() follows even a failure.
 */
int changes_find(struct fs *fs, struct inode *from, struct inode *to, struct scope scope,
                 struct array *changes);

/*
 * Context: a freeze, as above. Returns -ENXIO, and sets the actor's where, if a path of the scope
 * is in neither tree.
 */
int changes_check_scope(struct fs *fs, struct inode *saved, struct inode *live, struct scope scope,
                        struct actor *actor);

/*
 * Edits the old tree, which is a frozen copy or, under snapshot_lock, a snapshot. Afterwards no
 * change's from may be used. A failure leaves a sound tree with some of the edits.
 */
int changes_patch(struct fs *fs, const struct array *changes, bool in_snapshot);

void changes_free(struct fs *fs, struct array *changes);
