/* Finds where a member's path leads. It follows no symlink and no "..", so it cannot escape. */
#pragma once

#include "base/array.h"
#include "fs/archive/load/extractor.h"

/* Starts zeroed. Remembers its directory, which the next member usually shares. */
struct place {
    struct inode *dir; /* held */
    struct name name;  /* points into the path; empty if the path is the root itself */
    struct array dir_path;
};

/*
 * Makes the directories that are missing on the way.
 * Returns -EXDEV for a path with "..", and -ELOOP for one through a symlink.
 */
int place_find(struct extractor *extractor, struct place *place, const char *path);

/* Gives a reference to what path names. Fails as place_find() does, or with -ENOENT. */
int place_lookup(struct extractor *extractor, const char *path, struct inode **out);

void place_free(struct extractor *extractor, struct place *place);
