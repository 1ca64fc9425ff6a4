/* Filling a filesystem from an archive or a directory. The process's locale is left as it is. */
#pragma once

#include "base/error.h"
#include "fs/archive/progress.h"
#include "fs/core/fs.h"

/*
 * Adds path's contents to fs, which is not mounted. A member named "." sets the root's attributes.
 * Context: outside fs_enter(), in the user namespace that will serve fs. meter may be NULL.
 */
int load_path(struct fs *fs, const char *path, const struct meter *meter, struct error *error);
