/* The paths to which a command on a tree is limited. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Each path starts at the tree's top, has no "." or ".." and no spare slashes, and ends with a NUL.
 * The top itself is the empty path. All zero, with no paths, is the whole tree.
 */
struct scope {
    const char *paths;
    size_t size;
};

/* Returns the path after previous, or the first if previous is NULL. Returns NULL at the end. */
const char *scope_next(struct scope scope, const char *previous);

/* Whether inner is outer or lies below it. */
bool scope_path_covers(const char *outer, const char *inner);

bool scope_covers(struct scope scope, const char *path);
