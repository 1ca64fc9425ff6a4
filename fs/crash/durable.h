/* What makes changes durable. crash may be NULL, for a mount without crash=. */
#pragma once

#include "fs/core/fs.h"

struct crash;

/* Makes everything durable. */
void crash_sync(struct crash *crash);

/*
 * The same, but a recording also loses its points so far. For when what is kept must go, and for a
 * rollback, which calls it before any other change can follow.
 */
void crash_forget(struct crash *crash);

/* The bound on what is kept follows size=, so call this after fs_resize(). */
void crash_resized(struct crash *crash);

enum crash_flush {
    FLUSH_ALL,    /* fsync(2) */
    FLUSH_DATA,   /* fdatasync(2) */
    FLUSH_FAILED, /* either, when it fails: the file's unsynced writes will never be durable */
};

/* Context: inside fs_enter(). */
void crash_flush(struct crash *crash, struct inode *inode, enum crash_flush how);
