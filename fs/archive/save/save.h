/* Saving runs inside the daemon, so it uses no allocator that aborts, and so not libarchive. */
#pragma once

#include "base/error.h"
#include "fs/archive/codec.h"
#include "fs/archive/progress.h"
#include "fs/core/fs.h"

/*
 * Writes one instant of fs to fd as a pax archive. *change_count, if not NULL, names it.
 * Context: outside fs_enter(). meter may be NULL.
 */
int save_stream(struct fs *fs, int fd, enum compression compression, const struct meter *meter,
                uint64_t *change_count, struct error *error);
