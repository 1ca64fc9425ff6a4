/* Finds where a member's path leads. It follows no symlink and no "..", so it cannot escape. */
#pragma once

#include "base/array.h"
#include "fs/core/names.h"

/* The caller sets the first two, and zeroes the rest. */
struct place {
    struct fs *fs;
    struct inode *top;
    struct array path;
    struct name name;  /* the path's last component; empty if the path names top */
    struct inode *dir; /* held; kept for the next member, which is usually in or below it */
    size_t dir_length; /* of the part of path that leads to dir */
};

/*
 * Moves place to path, and makes the missing directories on the way as implied describes.
 * Returns -EXDEV for a path with "..", and -ELOOP for a path through a symlink.
 */
int place_find(struct place *place, const char *path, const struct creation *implied);

/* Gives a reference to what path names. Fails as place_find() does, or with -ENOENT. */
int place_lookup(const struct place *place, const char *path, struct inode **out);

void place_free(struct place *place);
