#include "walk/subtree.h"

#include <errno.h>

struct subtree_level {
    struct node *dir;
    void *companion; /* whatever the caller keeps for this directory */
    uint32_t row;
    const struct dentry *entry; /* the last one returned */
};

int subtree_enter(struct subtree *subtree, struct node *dir, void *companion)
{
    const struct subtree_level level = {dir, companion, 0, NULL};
    return array_push(&subtree->levels, &level, sizeof level);
}

struct dentry *subtree_next(struct subtree *subtree, void **companion)
{
    struct subtree_level *const levels = subtree->levels.items;
    for (; subtree->levels.count; subtree->levels.count--) {
        struct subtree_level *const level = &levels[subtree->levels.count - 1];
        struct dentry *const entry = dcache_each(level->dir, &level->row);
        if (entry) {
            *companion = level->companion;
            level->entry = entry;
            return entry;
        }
    }
    return NULL;
}

int subtree_path(const struct subtree *subtree, struct array *path)
{
    const struct subtree_level *const levels = subtree->levels.items;
    for (size_t i = 0; i < subtree->levels.count && levels[i].entry; i++) {
        array_append_text(path, i ? "/" : "");
        array_append_text(path, levels[i].entry->name);
    }
    return path->failed ? -ENOMEM : 0;
}

void subtree_end(struct subtree *subtree)
{
    array_free(&subtree->levels);
}
