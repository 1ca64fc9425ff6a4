/* What makes changes durable. crash may be NULL, for a mount without crash=. */
#pragma once

#include "fs/core/fs.h"

struct crash;
struct plan;

/* Makes everything durable. */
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

/* Context: inside fs_enter(). */
void crash_flush(struct crash *crash, struct inode *inode, enum crash_flush how);
