/* A name tree with nothing above it, for testing dcache and walk alone. */
#pragma once

#include "walk/walk.h"

struct tree *bare_new(void);

/* Context: idle. Removes everything, and fails the test if anything leaks. */
void bare_free(struct tree *tree);

/* Has one reference. Its size attribute equals its ino; target is for a symlink. */
struct node *bare_node(struct tree *tree, enum node_kind kind, uint64_t ino, const char *target);

/* These lock dir. The first takes over the reference to node, and returns it borrowed. */
struct node *bare_add(struct tree *tree, struct node *dir, const char *name, struct node *node);
void bare_remove(struct tree *tree, struct node *dir, const char *name);

/*
 * Renames within the tree, replacing what is at the new name or exchanging with it.
 * Context: neither directory lies under a name that moves.
 */
void bare_move(struct tree *tree, struct node *from_dir, const char *from, struct node *to_dir,
               const char *to, bool exchange);
