/*
 * Stores the bytes of loaded files, and makes equal blocks one shared block.
 *
 * An archive has every copy of a file in full, and a mount has them once. Without this, a mount
 * could save more than it can load. Bytes are gathered a block at a time, a hash finds an earlier
 * block that may be equal, and the bytes of the two are then compared.
 *
 * The table has an entry for each block that was stored, and none for a block that was shared, so
 * its memory is bounded by size=.
 *
 * Context: outside fs_enter(), and nobody else changes the files.
 */
#pragma once

#include "fs/core/fs.h"

struct dedup;

/* Returns NULL without memory. */
struct dedup *dedup_new(struct fs *fs);

/* May keep the bytes back until a later call, which then reports a failure to store them. */
int dedup_write(struct dedup *dedup, struct inode *inode, const char *bytes, size_t length,
                uint64_t offset);

/* Stores the bytes that were kept back. */
int dedup_flush(struct dedup *dedup);

/* Lets go of all earlier files, so that a removed file's space comes back. */
void dedup_forget(struct dedup *dedup);

/* No file without holes that is longer than this fits in size bytes, however much it repeats. */
uint64_t dedup_longest_file(uint64_t size);

/* Drops the bytes that were kept back. dedup may be NULL. */
void dedup_free(struct dedup *dedup);
