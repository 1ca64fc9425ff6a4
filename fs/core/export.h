/*
 * References held by an outside cache, such as the kernel's while the filesystem is mounted. The
 * cache names an inode by its address, and gives references back in batches, whenever it likes.
 */
#pragma once

#include <stdbool.h>
#include <time.h>

#include "fs/core/inode.h"

/*
 * Marks fs as mounted, once every change in progress has ended. Returns false if it already is.
 * Context for this and export_end(): outside fs_enter().
 */
bool export_begin(struct fs *fs);

/* Context: the cache is gone, and no operation is in progress. Drops every lent reference. */
void export_end(struct fs *fs);

/* Turns one of the caller's references into one of the cache's. */
void export_lend(struct fs *fs, struct inode *inode);

/* The inode at an untrusted address, with a reference, if it was lent and exists; or NULL. */
struct inode *export_recall(struct fs *fs, uint64_t address);

/* Drops count of the cache's references. Context: as for fs_leave(). */
void export_forget(struct fs *fs, struct inode *inode, uint64_t count);

bool export_knows(struct fs *fs, const struct inode *inode);

/* The lent inode with this number, with a reference, or NULL. The root is never lent. O(inodes). */
struct inode *export_find(struct fs *fs, uint64_t ino);

/* Whether some removed file still holds space, which dropping its references would give back. */
bool fs_has_orphans(struct fs *fs);

/* How many files have been removed so far. */
uint64_t fs_orphans_made(struct fs *fs);

/* For fs_usage(): an operation ended in ENOSPC. */
void fs_note_refusal(struct fs *fs);

/* What is known of the cache's use of a file, until the cache forgets it. */
enum cache_mark {
    CACHE_MAYBE_MAPPED = 1 << 0, /* see file_keep_mtime() */
    CACHE_WROTE_BACK = 1 << 1,   /* pages of a mapping of it have arrived */
    CACHE_PREFETCHED = 1 << 2,
    CACHE_MAYBE_DIRTY = 1 << 3, /* it may hold writes that the filesystem has not seen */
    CACHE_WRITTEN = 1 << 4,     /* it has taken a write at some time */
    CACHE_COLLECTING = 1 << 5,  /* it is being made to hand its dirty pages over */
    CACHE_NEW_MODE = 1 << 6,    /* it may not have taken in the latest change of mode */
};

void export_mark(struct inode *inode, enum cache_mark mark);

/* Returns whether the inode had the mark. */
bool export_unmark(struct inode *inode, enum cache_mark mark);

/* Whether it has any of the marks. */
bool export_has_mark(const struct inode *inode, unsigned marks);

/* Call it before reading attributes on behalf of a thread, whose id is 0 if that is not known. */
void export_note_reader(struct inode *inode, uint32_t thread);

/*
 * Call this after a change. Returns whether any other thread has been given the attributes since
 * the previous call. If thread is 0, every reader counts.
 */
bool export_take_readers(struct inode *inode, uint32_t thread);

/*
 * With the writeback cache the kernel stamps some changes itself, and the rest must be in order
 * with those. No clock shows the kernel's stamps, so from now on each is read from a file that has
 * just been touched. Returns 0 or a negative errno.
 */
int export_use_kernel_clock(struct fs *fs);
