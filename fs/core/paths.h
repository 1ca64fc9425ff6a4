/*
 * The paths of an inode, which does not know its names. Only a directory knows its parent.
 *
 * This is a cache of where each inode was last seen. Every answer is checked against the tree, so
 * nothing that changes the tree has to keep it right. A miss reads a directory's ancestors, and for
 * any other inode the whole tree.
 * Context: one caller at a time, with no lock of the core held.
 */
#pragma once

#include <limits.h>

#include "base/array.h"
#include "base/map.h"
#include "dcache/name.h"
#include "fs/core/fs.h"

/* All zero is empty. */
struct paths {
    struct map newest; /* an inode's number -> its newest sighting, as an index + 1 */
    struct array sightings, hints;
    struct array names; /* of bytes */
    size_t surveyed;    /* how many sightings the last reading of the tree gave */
    size_t climbed;     /* how many entries have been read since then, in search of directories */
};

/* Says that this name may be about to appear, which spares a reading of the tree. */
void paths_hint(struct paths *paths, const struct inode *dir, struct name name);

/* path is from the root, which is ".", and has no other dots or spare slashes. */
typedef void paths_visitor(void *context, const char *path);

/*
 * Visits each path of inode or, unless name is empty, that of the name in it. A removed inode has
 * none, and one of PATH_MAX or more is left out. May visit a path twice. Returns 0 or -ENOMEM.
 */
int paths_visit(struct paths *paths, struct fs *fs, struct inode *inode, struct name name,
                paths_visitor *visit, void *context);

/* Visits those of the inode's own paths that it can give without reading the tree. */
void paths_visit_known(struct paths *paths, struct fs *fs, const struct inode *inode,
                       paths_visitor *visit, void *context);

/* Leaves it empty. */
void paths_clear(struct paths *paths);
