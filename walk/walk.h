/*
 * From a path to a node.
 *
 * A walk begins inside one read section, storing to nothing shared and checking each entry's
 * sequence count. If a rename disturbs it, it pins the last directory it is sure of and goes on
 * from there with references and locks. Paths start at the root; so do absolute symlinks.
 *
 * Context: no node's lock. Errors: ENOENT, ENOTDIR, ELOOP and ENAMETOOLONG.
 */
#pragma once

#include "dcache/dcache.h"

#define WALK_LINKS_MAX 40

enum walk_follow {
    WALK_NOFOLLOW, /* a symlink in the last place, unless a slash comes after it */
    WALK_FOLLOW,
};

/* *out gets a reference. */
int walk_node(struct tree *tree, const char *path, enum walk_follow follow, struct node **out);

/* Takes no reference, so it stores to nothing at all unless it is disturbed. */
int walk_attr(struct tree *tree, const char *path, enum walk_follow follow, uint64_t *ino,
              struct node_attr *attr);

enum walk_last {
    WALK_NAME,
    WALK_DOT,
    WALK_DOTDOT,
    WALK_ROOT,
};

struct walk_place {
    struct node *dir; /* a reference */
    enum walk_last last;
    bool slash; /* the path ends in one */
    char name[NAME_LENGTH_MAX + 1];
};

/* Stops before the last component, which need not exist. A slash does not make it follow. */
int walk_parent(struct tree *tree, const char *path, enum walk_follow follow,
                struct walk_place *out);
