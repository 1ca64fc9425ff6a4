/* Filling a filesystem from an archive or a directory. step.h shows how the parts fit together. */
#pragma once

#include "base/error.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"
#include "fs/core/fs.h"

/* A filesystem in another process. */
struct load_remote {
    const struct sink *sink; /* takes the steps there */
    uint64_t size, nr_inodes;
};

struct load {
    struct fs *fs;
    struct inode *top;                /* a directory that the kernel does not know */
    const struct meter *meter;        /* may be NULL */
    const struct load_remote *remote; /* NULL, or takes the place of fs and top */
};

/*
 * Adds path's contents to top. A member named "." sets top's own attributes.
 * Context: outside fs_enter(), in the user namespace that will serve fs.
 */
int load_path(const struct load *load, const char *path, struct error *error);
