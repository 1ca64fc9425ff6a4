/*
 * Visiting everything under a directory without recursion: parents first, oldest entry first.
 * Nothing may change the subtree meanwhile.
 */
#pragma once

#include "base/array.h"
#include "dcache/dcache.h"

struct subtree {
    struct array levels; /* the directories being visited, outermost first */
};

/*
 * Has subtree_next() visit dir's entries before it goes on with any others. Call it for the top,
 * on a zeroed subtree, and for each directory that comes up. Returns 0 or -ENOMEM.
 */
int subtree_enter(struct subtree *subtree, struct node *dir, void *companion);

/* Returns NULL at the end. *companion is that of the entry's directory. */
struct dentry *subtree_next(struct subtree *subtree, void **companion);

/* Appends the path from the top to the entry last returned, without a slash at either end. */
int subtree_path(const struct subtree *subtree, struct array *path);

void subtree_end(struct subtree *subtree);
