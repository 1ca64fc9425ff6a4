/* The insides of an inode. scripts/check-layers lists who may include this, and why. */
#pragma once

#include "base/ranges.h"
#include "fs/core/inode_node.h"
#include "fs/core/xattrs.h"
#include "fs/data/data.h"

/* What tmpfs reports for each entry of a directory, "." and ".." too. */
#define DIRECTORY_ENTRY_SIZE UINT64_C(20)

enum {
    INODE_LINKABLE = 1 << 2,   /* a temporary file that has never had a name */
    INODE_UNCHARGED = 1 << 3,  /* not counted in nr_inodes */
    INODE_HAS_HANDLE = 1 << 4, /* in fs->handles */
    INODE_KILLED = 1 << 5,     /* see known_is_killed() */
    INODE_DAMAGED = 1 << 6,    /* see file_is_damaged() */
    INODE_SHELVED = 1 << 7,    /* on crashtest's shelf, and never lent: see fs/crash/shelf.h */
};

struct inode {
    struct node node;
    _Atomic uint64_t lookups; /* references that the kernel holds: see export.h */

    /*
     * lineage is inherited by a snapshot's copy and by the file that a rollback restores.
     * generation changes when the inode does. Two inodes that agree in both are one file in one
     * state.
     */
    uint64_t lineage, generation;

    int64_t born; /* nanoseconds since 1970 */
    union {
        _Atomic uint64_t claims;  /* see freeze.c */
        struct inode *next_known; /* only inside export_end() */
    };
    /* The node's lock protects the rest. */
    struct xattr *xattrs;
    struct data data;
    struct ranges *cached_holes; /* see file_view() */
    uint32_t mtime_kept_until;   /* seconds; see file_keep_mtime() */
    _Atomic uint8_t cache_marks; /* enum cache_mark in export.h */
    bool orphan;                 /* has no name, and is counted in FS_ORPHANS_MADE */
    _Atomic uint8_t flags;       /* INODE_*, here and in inode.h */
    char target[];
};

/* For an item of fs->all. */
static inline struct inode *inode_of_item(struct multilist_item *item)
{
    return inode_of(caa_container_of(item, struct node, item));
}

/* Whether it has no name. Takes no lock. */
static inline bool inode_is_removed(const struct inode *inode)
{
    return !inode_attr(inode).nlink;
}

/* Locks it and reads its attributes. */
static inline void inode_lock(struct inode *inode, struct node_attr *attr)
{
    rwlock_lock(&inode->node.lock);
    node_attr_read(&inode->node, attr);
}

static inline void inode_unlock(struct inode *inode)
{
    rwlock_unlock(&inode->node.lock);
}

enum {
    STAMP_ATIME = 1 << NODE_ATIME,
    STAMP_MTIME = 1 << NODE_MTIME,
    STAMP_CTIME = 1 << NODE_CTIME,
    STAMP_NOT_CTIME = 1 << NODE_TIMES, /* for inode_commit(), which otherwise stamps ctime */
};

/* Context: its lock, or nobody else knows it. Takes INODE_USER_FLAGS from flags. */
void inode_set_user_flags(struct inode *inode, unsigned flags);

/*
 * Context: live's lock, and nobody else knows other. Exchanges their xattrs and user flags, and
 * gives live the generation of other.
 */
void inode_exchange_extras(struct inode *live, struct inode *other);

void attr_set_time(struct node_attr *attr, enum node_time which, struct timespec time);
/* Sets the given times to the present. */
void attr_stamp(const struct fs *fs, struct node_attr *attr, unsigned times);

/* Context: its lock, or nobody else knows it. Fills in size and blocks, and publishes attr. */
void inode_publish(struct inode *inode, struct node_attr *attr);

/* Context: its lock, or nobody else knows it. Gives it a generation that no snapshot has. */
void inode_renew(struct fs *fs, struct inode *inode);

/*
 * Context: its lock. Ends a change: stamps ctime and times, renews the inode, and publishes attr.
 */
void inode_commit(struct fs *fs, struct inode *inode, struct node_attr *attr, unsigned times);

/*
 * Makes an inode with one reference, charging nr_inodes for each of a file's attr->nlink names.
 * ino is 0 for a new number. target is for a symlink. overdraft applies to every limit.
 */
int inode_new(struct fs *fs, const struct node_attr *attr, uint64_t ino, const char *target,
              uint64_t overdraft, struct inode **out);

/* Context: its lock. It has lost its last name, or never had one. */
void inode_orphan(struct fs *fs, struct inode *inode, struct node_attr *attr);

/* The tree's release function. */
void inode_release(struct tree *tree, struct node *node);

/* Context: nobody else knows it. Counts its space as a snapshot's. It never changes again. */
void inode_enter_snapshot(struct fs *fs, struct inode *inode);

/* The part of size= that it takes apart from data and xattrs. */
uint64_t inode_own_space(const struct inode *inode);

/* Takes apart a tree that nobody else can reach, and drops the reference to its top. */
void inode_discard_tree(struct fs *fs, struct inode *top);

/*
 * The same for a tree whose inodes may still be held from elsewhere. Such a directory becomes a
 * removed one. For each name of such a file, this calls unname under the file's lock.
 */
void inode_dismantle(struct fs *fs, struct inode *top, void (*unname)(struct fs *, struct inode *));
