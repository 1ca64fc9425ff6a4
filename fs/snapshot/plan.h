/*
 * The edits that make a live tree equal a snapshot's. Planning does all the allocating and changes
 * nothing, so that applying them cannot fail.
 *
 * A directory that is in both trees stays the same inode, wherever it has moved, and so does an
 * unchanged file. A changed file is replaced by a new inode, as a rename would replace it.
 */
#pragma once

#include "fs/core/inode_node.h"
#include "fs/snapshot/actor.h"

/* Where a directory is in one of the trees. */
struct position {
    struct inode *inode;        /* NULL if that tree lacks it */
    const struct dentry *entry; /* NULL for the top */
    size_t parent;              /* a pair */
};

/*
 * One directory as the live tree and the snapshot have it; either may lack it. The top is pair 0.
 * The pairs that have a live directory come first, parents before children.
 */
struct pair {
    struct position live, saved;
    struct inode *target; /* the result: live, a held copy of saved, or NULL if removed */
    struct inode *model;  /* NULL, or a reference to a copy whose attributes live's will take */
    size_t twin;          /* the previous live pair of this lineage, or 0 */
    size_t next_saved;    /* the next pair in a walk of the saved tree, or 0 */
    uint64_t additions;
    bool differs;   /* it stays, but its attributes or its names are not the snapshot's */
    bool edited;    /* an entry of it changes */
    bool moves;     /* it gets another name */
    bool disturbed; /* it is edited or moves, or a subdirectory differs */
    bool covered;   /* something is mounted on it or above it */
    bool carries;   /* something is mounted on it or below it */
};

struct edit {
    size_t dir;           /* a pair */
    struct dentry *entry; /* in the directory or, without old, a new one */
    struct inode *old;    /* what it names now, or NULL */
    struct inode *next;   /* a reference to what it will name, or NULL */
    bool links;           /* next is a restored file that has another name */
};

/* Starts zeroed, except for fs and actor. */
struct plan {
    struct fs *fs;
    struct actor *actor;
    struct array pairs, edits;
    struct map indexes;  /* live directory -> its pair */
    struct map lineages; /* lineage -> the last live pair that has it */
    struct map linked;   /* a file with several names, of either tree -> its match in the other */
    struct array kept_names; /* see plan_file() */
    bool applied;
};

static inline struct pair *plan_pair(const struct plan *plan, size_t index)
{
    return (struct pair *)plan->pairs.items + index;
}

static inline struct edit *plan_edit(const struct plan *plan, size_t index)
{
    return (struct edit *)plan->edits.items + index;
}

/* The directory whose entries a pair's edits change. */
static inline struct inode *plan_directory(const struct pair *pair)
{
    return pair->target ? pair->target : pair->live.inode;
}

/* Context: a freeze, which this extends to top's tree. With saved NULL, top ends up empty. */
int plan_make(struct plan *plan, struct inode *top, struct inode *saved);

/* Appends a pair's path from the top, in the live tree or else in the saved one. */
int plan_path(const struct plan *plan, size_t index, bool live, struct array *path);

/* About how much memory it takes, without the inodes that it refers to. */
size_t plan_bytes(const struct plan *plan);

/* Context: no lock held. Once it is applied, this frees what the tree has lost. */
void plan_free(struct plan *plan);
