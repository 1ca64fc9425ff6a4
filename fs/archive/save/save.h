/* Writing a tree as an archive. This runs in the serving daemon, so no allocation may abort. */
#pragma once

#include "base/error.h"
#include "fs/archive/codec.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"
#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"

struct save {
    struct fs *fs;
    struct inode *top;
    struct actor *actor; /* may be NULL, as may the next two */
    const struct meter *meter;
    const struct sink *sink; /* takes the place of fd */
    int fd;
    enum compression compression;
    uint64_t size;  /* the size= that the archive must load under, or 0 for the present one */
    bool unchecked; /* save even a tree that has lost data or would not load again */
    uint64_t change_count; /* set to fs_change_count() at the instant that was saved */
};

/*
 * Context: outside fs_enter(). Writes one instant of top's tree as a pax archive.
 * Writes nothing, and returns -EFBIG, if that would not load again: see fit.h.
 */
int save_stream(struct save *save, struct error *error);
