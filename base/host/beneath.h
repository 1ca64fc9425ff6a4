/* Opening a path that must stay inside a directory, whatever others do to that directory. */
#pragma once

#include <dirent.h>
#include <stdbool.h>

/*
 * openat(2) for a relative path of any length, following no symlink. An empty path is dir itself.
 * With cached, it fails with -EAGAIN instead of reading a directory or crossing a mount.
 * Returns a descriptor that is closed on exec, or a negative errno.
 */
int beneath_open(int dir, const char *path, int flags, bool cached);

/* Opens a directory in the same way, for listing. Returns NULL with errno set. */
DIR *beneath_list(int dir, const char *path);
