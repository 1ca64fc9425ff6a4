#include "tests/unit/bare.h"

#include <glib.h>
#include <stdlib.h>

static void release(struct tree *tree, struct node *node)
{
    if (node->kind == NODE_DIRECTORY)
        dcache_release(tree, node);
    deferred_free(&tree->deferred, &node->retired, sizeof *node);
}

struct node *bare_node(struct tree *tree, enum node_kind kind, uint64_t ino, const char *target)
{
    struct node *const node = pool_alloc(&tree->pool, sizeof *node);
    g_assert_nonnull(node);
    node_init(node, kind, ino, &(struct node_attr){.size = ino});
    if (kind == NODE_SYMLINK)
        node->target = target;
    return node;
}

struct tree *bare_new(void)
{
    struct tree *const tree = aligned_alloc(alignof(struct tree), sizeof *tree);
    g_assert_nonnull(tree);
    *tree = (struct tree){0};
    g_assert_cmpint(tree_init(tree, release), ==, 0);
    tree->root = bare_node(tree, NODE_DIRECTORY, 1, NULL);
    tree->root->parent = tree->root;
    return tree;
}

void bare_free(struct tree *tree)
{
    g_autoptr(GPtrArray) nodes = g_ptr_array_new();
    g_ptr_array_add(nodes, tree->root);
    for (unsigned i = 0; i < nodes->len; i++) {
        struct node *const node = nodes->pdata[i];
        struct dentry *entry;
        for (uint32_t row = 0; node->kind == NODE_DIRECTORY && (entry = dcache_each(node, &row));)
            g_ptr_array_add(nodes, dcache_remove(tree, node, entry));
        node_put(tree, node);
    }
    g_assert_cmpuint(tree_destroy(tree), ==, 0);
    free(tree);
}

struct node *bare_add(struct tree *tree, struct node *dir, const char *name, struct node *node)
{
    rwlock_lock(&dir->lock);
    g_assert_null(dcache_find(tree, dir, name_of(name)));
    struct dentry *const entry = dcache_prepare(tree, dir, name_of(name));
    g_assert_nonnull(entry);
    dcache_insert(dir, entry, node);
    rwlock_unlock(&dir->lock);
    return node;
}

static void drop(struct tree *tree, struct node *node)
{
    if (node->kind == NODE_DIRECTORY)
        node->parent = NULL;
    node_put(tree, node);
    deferred_poll(&tree->deferred);
}

void bare_remove(struct tree *tree, struct node *dir, const char *name)
{
    rwlock_lock(&dir->lock);
    struct dentry *const entry = dcache_find(tree, dir, name_of(name));
    g_assert_nonnull(entry);
    struct node *const node = dcache_remove(tree, dir, entry);
    dcache_tidy(tree, dir);
    rwlock_unlock(&dir->lock);
    drop(tree, node);
}

void bare_move(struct tree *tree, struct node *from_dir, const char *from, struct node *to_dir,
               const char *to, bool exchange)
{
    rwlock_lock(&tree->rename);
    rwlock_lock(&from_dir->lock);
    if (to_dir != from_dir)
        rwlock_lock(&to_dir->lock);

    struct dcache_move move = {from_dir, to_dir, dcache_find(tree, from_dir, name_of(from)),
                               dcache_find(tree, to_dir, name_of(to)), NULL};
    if (exchange)
        move.behind = dentry_node(move.to);
    else if (!move.to)
        move.to = dcache_prepare(tree, to_dir, name_of(to));
    g_assert_true(move.from && move.to);
    struct node *const displaced = dcache_move(tree, &move);

    if (to_dir != from_dir)
        rwlock_unlock(&to_dir->lock);
    rwlock_unlock(&from_dir->lock);
    rwlock_unlock(&tree->rename);
    if (displaced && !exchange)
        drop(tree, displaced);
}
