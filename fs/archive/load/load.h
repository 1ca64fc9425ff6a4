/* Filling a filesystem from an archive or a directory. The process's locale is left as it is. */
#pragma once

#include "base/error.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"
#include "fs/core/fs.h"

struct load {
    struct fs *fs;
    struct inode *top;         /* a directory that the kernel does not know */
    const struct meter *meter; /* may be NULL */
    const struct sink *sink;   /* NULL, or gets the files' data in fs's place: see transfer.h */
};

/*
 * Adds path's contents to top. A member named "." sets its attributes.
 * Context: outside fs_enter(), in the user namespace that will serve fs.
 */
int load_path(const struct load *load, const char *path, struct error *error);
