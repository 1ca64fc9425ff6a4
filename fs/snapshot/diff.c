#include "fs/snapshot/diff.h"

#include <errno.h>
#include <stdlib.h>

#include "base/path_list.h"
#include "fs/core/file.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/compare.h"
#include "walk/subtree.h"

struct diff {
    struct fs *fs;
    struct actor *actor;
    struct subtree subtree; /* a directory's companion is the other tree's at that path, or NULL */
    struct path_list changes;
    struct array path; /* of the change being reported */
    size_t expanded;   /* the size that diff_expand() will give */
};

static int report(struct diff *diff, char status)
{
    struct array *const path = &diff->path;
    array_cut(path, 0);
    const int rc = diff->subtree.levels.count ? subtree_path(&diff->subtree, path)
                                              : array_append_text(path, ".");
    if ((diff->expanded += path->count + 2) > DIFF_BYTES_MAX)
        return -E2BIG;
    return rc ? rc : path_list_add(&diff->changes, status, path->bytes);
}

static int check_read(struct diff *diff, struct inode *live)
{
    const int rc = actor_check_read(diff->actor, live);
    if (rc)
        (void)subtree_path(&diff->subtree, &diff->actor->where);
    return rc;
}

/* A directory's times are ignored: they move only with its entries, which are reported anyway. */
static int visit_live(struct diff *diff, struct inode *live, struct inode *saved)
{
    freeze_inode(diff->fs, live);
    const bool dir = inode_is_dir(live);
    int rc = (dir && dcache_count(&live->node)) || actor_cover(diff->actor, live)
                 ? check_read(diff, live)
                 : 0;
    if (rc || !saved)
        return rc ? rc : report(diff, 'A');
    if (compare_is_untouched(live, saved))
        return 0;
    if (file_is_damaged(live) || !compare_metadata(live, saved) ||
        (!dir && !compare_outline(live, saved)))
        return report(diff, 'M');
    if (dir || (rc = check_read(diff, live)))
        return rc;
    rc = compare_bytes(diff->fs, live, saved);
    return rc < 0 ? rc : rc ? 0 : report(diff, 'M');
}

static int visit_saved(struct diff *diff, struct inode *saved, struct inode *live)
{
    (void)saved;
    return live ? 0 : report(diff, 'D');
}

/* Visits each inode of one tree, with the other's at the same path or NULL. */
static int walk_beside(struct diff *diff, struct inode *inode, struct inode *other,
                       int (*visit)(struct diff *, struct inode *, struct inode *))
{
    int rc;
    for (;;) {
        if (!(rc = visit(diff, inode, other)) && inode_is_dir(inode))
            rc = subtree_enter(&diff->subtree, &inode->node,
                               other && inode_is_dir(other) ? other : NULL);
        void *beside;
        const struct dentry *const entry = rc ? NULL : subtree_next(&diff->subtree, &beside);
        if (!entry)
            break;
        const struct dentry *const match =
            beside ? dcache_find(&diff->fs->tree, beside, dentry_name(entry)) : NULL;
        inode = inode_of(dentry_node(entry));
        other = match ? inode_of(dentry_node(match)) : NULL;
    }
    subtree_end(&diff->subtree);
    return rc;
}

int diff_trees(struct fs *fs, struct inode *top, struct inode *saved, struct actor *actor,
               struct array *coded)
{
    struct diff diff = {.fs = fs, .actor = actor};
    int rc = walk_beside(&diff, top, saved, visit_live);
    if (!rc && !(rc = walk_beside(&diff, saved, top, visit_saved))) {
        *coded = diff.changes.coded;
        diff.changes.coded = (struct array){0};
    }
    path_list_free(&diff.changes);
    array_free(&diff.path);
    return rc;
}

static int append_change(void *changes, char status, const char *path)
{
    array_append(changes, &status, 1);
    return array_append(changes, path, strlen(path) + 1);
}

int diff_expand(const char *coded, size_t size, struct array *changes)
{
    return path_list_each(coded, size, append_change, changes);
}

static int by_path(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first + 1, *(const char *const *)second + 1);
}

int diff_sort(const struct array *changes, struct array *order)
{
    for (size_t at = 0; at < changes->count; at += strlen(changes->bytes + at) + 1) {
        const char *const change = changes->bytes + at;
        if (array_push(order, &change, sizeof change))
            return -ENOMEM;
    }
    if (order->count)
        qsort(order->items, order->count, sizeof(const char *), by_path);
    return 0;
}
