/* Saving runs inside the daemon, so it uses no allocator that aborts, and so not libarchive. */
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
    uint64_t change_count; /* afterwards, names the instant */
};

/* Context: outside fs_enter(). Writes one instant of top's tree as a pax archive. */
int save_stream(struct save *save, struct error *error);
