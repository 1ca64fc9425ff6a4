/* Filling a new filesystem with a directory's names and attributes, and none of its data. */
#pragma once

#include "base/error.h"
#include "fs/core/fs.h"

/*
 * Context: fs is empty, and nobody else knows it. Keeps the directory open until fs_free().
 * Each file keeps its inode number and its ctime, by which git and others know it as unchanged.
 */
int scan_base(struct fs *fs, const char *directory, struct error *error);
