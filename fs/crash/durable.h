/* What makes changes durable. crash may be NULL, for a mount without crash=. */
#pragma once

#include "fs/core/fs.h"

struct crash;
struct plan;

/* Makes everything durable. A recording gets a crash point before that. */
void crash_sync(struct crash *crash);

/* Makes everything durable and frees every record. A recording loses its crash points so far. */
void crash_relieve(struct crash *crash);

/*
 * Context: the freeze in which plan has just rolled back or emptied a subtree, without records.
 * Makes durable all that was in it, and what that rests on. A recording loses its points so far.
 * The cost follows the subtree and the records that go, and not the rest of the log.
 */
void crash_forget(struct crash *crash, const struct plan *plan);

/* The log's bound depends on size=, so call this after fs_resize(). */
void crash_resized(struct crash *crash);

enum crash_flush {
    FLUSH_ALL,    /* fsync(2) */
    FLUSH_DATA,   /* fdatasync(2) */
    FLUSH_FAILED, /* either, when it fails: the file's unsynced writes will never be durable */
};

/* Bytes of a file. A sync widens them to whole pages. */
struct crash_range {
    uint64_t start, end;
};

/*
 * Context: inside fs_enter(). Syncs the whole inode, or only what that thread has announced for it.
 * thread is 0 if it is not known.
 */
void crash_flush(struct crash *crash, struct inode *inode, enum crash_flush how, uint32_t thread);

/* Context: inside fs_enter(). Syncs a range, and as much of the file's size as reading it needs. */
void crash_flush_range(struct crash *crash, struct inode *inode, enum crash_flush how,
                       struct crash_range range);

/*
 * FUSE gives a sync no range. This says that the thread's next sync is for a range of that inode
 * alone, as that of msync(2) or of a synchronous write is. Announcements for one inode add up.
 */
void crash_announce(struct crash *crash, uint32_t thread, uint64_t ino, struct crash_range range);

/*
 * Makes the inode's next sync cover the whole file, whatever is announced. Once a page has failed,
 * the kernel fails a sync without telling the daemon, which leaves its announcement behind.
 */
void crash_widen_sync(struct crash *crash, const struct inode *inode);

/* Whether a crashtest has begun to record. Takes no lock. */
bool crash_has_recording(const struct crash *crash);
