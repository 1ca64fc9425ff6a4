/* Where a file of the host is or would be, once symlinks are followed. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct location {
    int dir; /* O_PATH */
    char name[NAME_MAX + 1];
    int descriptor; /* N if the path led through /proc/PID/fd/N, or -1; set on failure too */
};

/* The file need not exist. Returns -EISDIR if path can only name a directory. */
int location_open(const char *path, struct location *out);
void location_close(struct location *location);

/* The absolute path of location's directory, without symlinks. Empty if /proc cannot tell. */
void location_directory(const struct location *location, char out[PATH_MAX]);

/*
 * If location's directory has been removed, moves to the one that is now at the path directory on
 * the same filesystem, under the same descriptor number. Returns -ENOENT if there is none.
 */
int location_revive(const struct location *location, const char *directory);

/* Whether location lies under the directory path, by whatever route either was named. */
bool location_is_under(const struct location *location, const char *path);
