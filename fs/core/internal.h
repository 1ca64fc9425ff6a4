/*
 * The insides of a filesystem and an inode, for fs/core, fs/snapshot and fs/api.
 *
 * Lock order: snapshot_lock > freeze_lock > the gate > tree.rename > a directory > its children > a
 * block. Two regular files are locked in address order.
 */
#pragma once

#include "base/ranges.h"
#include "base/rwsem.h"
#include "base/statistics.h"
#include "dcache/dcache.h"
#include "fs/core/handles.h"
#include "fs/core/inode.h"
#include "fs/data/data.h"

/* What tmpfs reports for each entry of a directory, "." and ".." too. */
#define DIRECTORY_ENTRY_SIZE UINT64_C(20)

struct xattr;

enum {
    INODE_LINKABLE = 1 << 2,   /* a temporary file that has never had a name */
    INODE_UNCHARGED = 1 << 3,  /* not counted in nr_inodes */
    INODE_HAS_HANDLE = 1 << 4, /* in fs->handles */
};

struct inode {
    struct node node;
    _Atomic uint64_t lookups; /* how many of its references are the kernel's */

    /* Two inodes that agree in both are one file in one state: see fs->epoch. */
    uint64_t lineage, generation;

    int64_t born; /* nanoseconds since 1970 */
    union {
        _Atomic uint64_t claims;  /* see freeze.c */
        struct inode *next_known; /* only inside export_end() */
    };
    /* The node's lock protects the rest. */
    struct xattr *xattrs;
    struct data data;
    struct ranges *cached_holes;
    uint32_t mtime_kept_until; /* seconds; see file_keep_mtime() */
    atomic_bool maybe_mapped;
    bool orphan;           /* has no name, and is counted in FS_ORPHANS_MADE */
    _Atomic uint8_t flags; /* INODE_*, here and in inode.h */
    char target[];
};

/* A named copy of the tree. Its root is its own parent, like the live one. */
struct snapshot {
    struct snapshot *next;
    struct inode *root;
    char name[];
};

enum fs_column {
    FS_INODE_NUMBERS,
    FS_ORPHANS_MADE,
    FS_ORPHANS_GONE,
    FS_REFUSALS,
    FS_LOST,
};

struct fs {
    struct tree tree;
    struct store store;
    struct counter inodes; /* nr_inodes= */
    struct multilist all;  /* every inode, named or not */
    struct statistics statistics;
    struct rwsem writers;
    _Atomic uint64_t closed_changes; /* made with the gate closed */
    _Atomic uint64_t epoch;          /* what a change stamps on an inode; each snapshot ends one */
    _Atomic uint32_t freeze;         /* the number of the one in progress, or 0 */
    uid_t uid;
    gid_t gid;
    atomic_bool mounted;

    struct handles handles;
    struct rwlock freeze_lock; /* also held to change mounted */
    uint32_t freezes;
    struct rwlock snapshot_lock;
    struct snapshot *snapshots; /* oldest first */
};

static inline struct inode *inode_of(const struct node *node)
{
    return (struct inode *)node;
}

static inline bool inode_is_dir(const struct inode *inode)
{
    return inode->node.kind == NODE_DIRECTORY;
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
};

/* Context: its lock, or nobody else knows it. Takes INODE_USER_FLAGS from flags. */
void inode_set_user_flags(struct inode *inode, unsigned flags);

/* Sets the given times to the present. */
void attr_stamp(struct node_attr *attr, unsigned times);
void attr_to_stat(uint64_t ino, const struct node_attr *attr, struct stat *out);

/* Context: its lock. Works out the size and the blocks, and publishes attr. */
void inode_publish(struct inode *inode, struct node_attr *attr);

/* The same, as a change that snapshots must tell apart. times gets stamped, and ctime always. */
void inode_commit(struct fs *fs, struct inode *inode, struct node_attr *attr, unsigned times);

/*
 * Makes an inode with one reference, charging nr_inodes for each of a file's attr->nlink names.
 * ino is 0 for a new number. target is for a symlink. overdraft applies to every limit.
 */
int inode_new(struct fs *fs, const struct node_attr *attr, uint64_t ino, const char *target,
              uint64_t overdraft, struct inode **out);

/* Context: its lock, or nobody else knows it. It has lost its last name, or never had one. */
void inode_orphan(struct fs *fs, struct inode *inode, struct node_attr *attr);

/* The tree's release function. */
void inode_release(struct tree *tree, struct node *node);

/* The part of size= that it takes apart from data and xattrs. */
uint64_t inode_own_space(const struct inode *inode);

/* Takes apart a tree that nobody else can reach, and drops the reference to its top. */
void inode_discard_tree(struct fs *fs, struct inode *top);

/* Context: a file's lock. */
int file_truncate(struct fs *fs, struct inode *inode, uint64_t size, struct progress *progress);
void file_keep_mtime(struct inode *inode);

/* The xattr functions here need the inode's lock, unless nobody else knows it. */
int xattrs_copy(struct fs *fs, const struct xattr *from, uint64_t overdraft, struct xattr **out);
void xattrs_free(struct fs *fs, struct xattr *list);
uint64_t xattrs_space(const struct xattr *list);

/* Gives a new inode its ACLs from dir's default one, and applies that or umask to *mode. */
int xattrs_inherit(struct fs *fs, const struct inode *dir, mode_t umask, uint32_t *mode,
                   struct xattr **out);

/* Brings the access ACL in line with mode. */
void xattrs_chmod(struct inode *inode, mode_t mode);
