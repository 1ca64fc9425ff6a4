/* The insides of a filesystem, for core, snapshot and api. Lock order: base/lockdep.h. */
#pragma once

#include <sys/types.h>

#include "base/rwsem.h"
#include "base/statistics.h"
#include "fs/core/handles.h"
#include "fs/data/store.h"

/* A named copy of a directory's tree. Its root is its own parent, like the live one. */
struct snapshot {
    struct snapshot *next;
    struct inode *root;
    struct inode *dir; /* a reference; the snapshot goes once this is removed */
    uid_t maker;
    char name[];
};

enum fs_column {
    FS_INODE_NUMBERS,
    FS_ORPHANS_MADE,
    FS_ORPHANS_GONE,
    FS_REFUSALS,
    FS_LOST,
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): tree and handles have their own lines
struct fs {
    struct tree tree;
    struct store store;
    struct counter inodes; /* nr_inodes= */
    struct multilist all;  /* every inode, named or not */
    struct statistics statistics;
    struct rwsem writers;
    struct handles handles;
    _Atomic uint64_t closed_changes; /* clones and rollbacks, which fs_enter() does not count */
    _Atomic uint64_t generations;    /* the latest one handed out */
    _Atomic uint64_t epoch;          /* no snapshot has this generation, or a later one */
    _Atomic uint32_t freeze;         /* the number of the freeze in progress, or 0 */
    struct observer *observer;       /* or NULL; changes only while no operation runs */
    struct snapshot *base;           /* NULL, or the snapshot that describes the base directory */
    uint64_t base_ino; /* the highest inode number taken from there; new ones are above it */
    uid_t uid;
    gid_t gid;
    bool noxattr;
    atomic_int clock; /* a descriptor, or -1: see export_use_kernel_clock() */
    atomic_bool mounted;
    atomic_bool shelf_lent; /* set when an inode loses INODE_SHELVED */
    uint64_t shelf_changes; /* closed_changes when crashtest's shelf was last known to be good */

    struct rwlock freeze_lock; /* also held to change mounted */
    uint32_t freezes;
    struct rwlock snapshot_lock;
    struct snapshot *snapshots; /* oldest first */
    atomic_uint freeing;        /* snapshots being taken apart, whose space is on its way */
};

/* Frees a list of snapshots that nobody else can reach. */
void fs_free_snapshots(struct fs *fs, struct snapshot *list);

/* Context: no lock held. Deletes the snapshots of directories that have been removed. */
void fs_prune_snapshots(struct fs *fs);

/* The same, unless that would mean waiting for a command. Context: no inode's lock. */
void fs_try_prune_snapshots(struct fs *fs);

/*
 * Context: a freeze. Whether each directory's shelved entries are still its oldest, and unknown to
 * the kernel. A rollback or a removal changes inodes that the kernel has never looked up.
 */
static inline bool fs_shelf_is_intact(const struct fs *fs)
{
    return !fs->shelf_lent && fs->shelf_changes == fs->closed_changes;
}
