#include "walk/subtree.h"

#include <errno.h>
#include <stdlib.h>

int subtree_enter(struct subtree *subtree, struct node *dir, void *companion)
{
    if (subtree->depth == subtree->capacity) {
        const size_t capacity = subtree->capacity ? 2 * subtree->capacity : 32;
        struct subtree_level *const levels = realloc(subtree->levels, capacity * sizeof *levels);
        if (!levels)
            return -ENOMEM;
        subtree->levels = levels;
        subtree->capacity = capacity;
    }
    subtree->levels[subtree->depth++] = (struct subtree_level){dir, companion, 0};
    return 0;
}

struct dentry *subtree_next(struct subtree *subtree, void **companion)
{
    for (; subtree->depth; subtree->depth--) {
        struct subtree_level *const level = &subtree->levels[subtree->depth - 1];
        struct dentry *const entry = dcache_each(level->dir, &level->row);
        if (entry) {
            *companion = level->companion;
            return entry;
        }
    }
    return NULL;
}

void subtree_end(struct subtree *subtree)
{
    free(subtree->levels);
}
