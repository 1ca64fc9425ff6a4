#include "fs/crash/publish.h"

#include <errno.h>

#include "base/map.h"
#include "fs/core/directory.h"
#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/core/known.h"
#include "walk/subtree.h"

/* Closing the gate also stops the changes to removed files, which no walk would find. */
int publish_begin(struct fs *fs)
{
    rwlock_lock(&fs->snapshot_lock);
    freeze_begin(fs, FREEZE_ALL);
    if (!fs->mounted)
        return 0;
    rwsem_lock(&fs->writers);

    struct subtree subtree = {0};
    freeze_inode(fs, fs_root(fs));
    int rc = subtree_enter(&subtree, &fs_root(fs)->node, NULL);
    void *unused;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&subtree, &unused));) {
        struct inode *const inode = inode_of(dentry_node(entry));
        freeze_inode(fs, inode);
        if (inode_is_dir(inode))
            rc = subtree_enter(&subtree, &inode->node, NULL);
    }
    subtree_end(&subtree);
    return rc;
}

void publish_end(struct fs *fs)
{
    if (fs->mounted)
        rwsem_unlock(&fs->writers);
    freeze_end(fs);
    rwlock_unlock(&fs->snapshot_lock);
    fs_prune_snapshots(fs);
}

/* Maps the new tree's directories by number, if any of them may have snapshots. */
static int find_heirs(struct fs *fs, struct inode *root, struct map *heirs)
{
    const struct snapshot *below_root = fs->snapshots;
    while (below_root && below_root->dir == fs_root(fs))
        below_root = below_root->next;
    if (!below_root)
        return 0;

    struct subtree subtree = {0};
    int rc = subtree_enter(&subtree, &root->node, NULL);
    void *unused;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&subtree, &unused));) {
        struct node *const node = dentry_node(entry);
        if (node->kind != NODE_DIRECTORY)
            continue;
        struct map_slot *const slot = map_at(heirs, node->ino);
        if (slot)
            slot->pointer = inode_of(node);
        rc = slot ? subtree_enter(&subtree, node, NULL) : -ENOMEM;
    }
    subtree_end(&subtree);
    return rc;
}

/* One without an heir goes with its directory, as does one that was only waiting to be pruned. */
static void hand_down_snapshots(struct fs *fs, const struct map *heirs)
{
    for (struct snapshot *at = fs->snapshots; at; at = at->next) {
        struct inode *const heir = (struct inode *)(uintptr_t)map_number(heirs, at->dir->node.ino);
        if (heir && !inode_is_removed(at->dir)) {
            inode_get(heir);
            inode_put(fs, at->dir);
            at->dir = heir;
        }
    }
}

/* An entry of one root, and the one that will name its inode in the other. */
struct transfer {
    struct dentry *from, *to;
    struct node *node;
};

static struct transfer *transfer_at(const struct array *transfers, size_t index)
{
    return (struct transfer *)transfers->items + index;
}

static int plan_transfers(struct fs *fs, struct inode *from, struct inode *to,
                          struct array *transfers)
{
    rwlock_lock(&to->node.lock);
    int rc = dcache_reserve(&fs->tree, &to->node, dcache_count(&from->node));
    rwlock_unlock(&to->node.lock);

    struct dentry *entry;
    for (uint32_t row = 0; !rc && (entry = dcache_each(&from->node, &row));) {
        struct transfer *const transfer = array_grow(transfers, sizeof *transfer, 1);
        if (!transfer || !(transfer->to = dcache_entry_new(&fs->tree, dentry_name(entry))))
            rc = -ENOMEM;
        else
            transfer->from = entry;
    }
    return rc;
}

/* The names go first: the kernel then drops what is unused below them, and has less to be told. */
static int tell(struct fs *fs, const struct inode *root, const struct array *known,
                const struct invalidator *invalidator)
{
    struct inode *const live = fs_root(fs);
    int rc = invalidator->stale_path(invalidator->context, ".");
    const struct dentry *entry;
    for (uint32_t row = 0; !rc && (entry = dcache_each(&live->node, &row));)
        if (export_knows(fs, inode_of(dentry_node(entry))))
            rc = invalidator->stale_name(invalidator->context, live, dentry_name(entry));
    for (uint32_t row = 0; !rc && (entry = dcache_each(&root->node, &row));)
        if (!dcache_find(&fs->tree, &live->node, dentry_name(entry)))
            rc = invalidator->stale_name(invalidator->context, live, dentry_name(entry));

    if (!rc)
        rc = invalidator->stale_inode(invalidator->context, live);
    for (size_t i = 0; i < known->count && !rc; i++)
        rc = invalidator->stale_pages(invalidator->context, known_at(known, i));
    return rc;
}

static void take_out(struct fs *fs, struct inode *dir, const struct array *transfers)
{
    for (size_t i = 0; i < transfers->count; i++)
        transfer_at(transfers, i)->node =
            dcache_remove(&fs->tree, &dir->node, transfer_at(transfers, i)->from);
}

static void put_in(struct inode *dir, const struct array *transfers, bool cached)
{
    for (size_t i = 0; i < transfers->count; i++) {
        struct transfer *const transfer = transfer_at(transfers, i);
        transfer->to->mark = cached;
        dcache_insert(&dir->node, transfer->to, transfer->node);
        transfer->to = NULL;
    }
}

static void exchange(struct fs *fs, struct inode *root, const struct array *leaving,
                     const struct array *coming, bool cached)
{
    struct inode *const live = fs_root(fs);
    struct node_attr old_attr;
    struct node_attr new_attr;
    node_attr_read(&root->node, &new_attr);

    inode_lock(live, &old_attr);
    take_out(fs, live, leaving);
    take_out(fs, root, coming);
    put_in(live, coming, cached);
    put_in(root, leaving, false);
    struct xattr *const xattrs = live->xattrs;
    live->xattrs = root->xattrs;
    root->xattrs = xattrs;
    const unsigned flags = inode_user_flags(live);
    inode_set_user_flags(live, root->flags);
    inode_set_user_flags(root, flags);
    live->generation = root->generation;
    dcache_tidy(&fs->tree, &live->node);
    inode_publish(live, &new_attr);
    inode_unlock(live);
    inode_publish(root, &old_attr);
}

static void free_transfers(struct fs *fs, struct array *transfers)
{
    for (size_t i = 0; i < transfers->count; i++)
        dcache_entry_discard(&fs->tree, transfer_at(transfers, i)->to);
    array_free(transfers);
}

int publish_tree(struct fs *fs, struct inode *root, const struct invalidator *invalidator)
{
    struct array leaving = {0};
    struct array coming = {0};
    struct array known = {0};
    struct map heirs = {0};
    int rc = plan_transfers(fs, fs_root(fs), root, &leaving);
    if (!rc)
        rc = plan_transfers(fs, root, fs_root(fs), &coming);
    if (!rc)
        rc = find_heirs(fs, root, &heirs);
    if (!rc)
        rc = known_collect(fs, &known);
    if (!rc && invalidator)
        rc = tell(fs, root, &known, invalidator);
    if (!rc) {
        for (size_t i = 0; i < known.count; i++)
            known_at(&known, i)->flags |= INODE_KILLED;
        exchange(fs, root, &leaving, &coming, invalidator);
        hand_down_snapshots(fs, &heirs);
        fs->closed_changes++;
    }
    map_free(&heirs);
    known_release(fs, &known);
    free_transfers(fs, &leaving);
    free_transfers(fs, &coming);
    return rc;
}

static void orphan(struct fs *fs, struct inode *inode)
{
    struct node_attr attr;
    inode_lock(inode, &attr);
    if (!inode->orphan)
        inode_orphan(fs, inode, &attr);
    inode_publish(inode, &attr);
    inode_unlock(inode);
}

/*
 * A file may have more names in a stage, where the rest of a clone waits. One with a single name
 * that is not killed may be the new tree's too.
 */
static void unname(struct fs *fs, struct inode *file)
{
    struct node_attr attr;
    inode_lock(file, &attr);
    if (attr.nlink > 1 || known_is_killed(file))
        directory_drop_link(fs, file);
    inode_unlock(file);
}

/* Directories that wait their turn are chained through their parent pointers. */
void publish_retire(struct fs *fs, struct inode *root)
{
    struct node *waiting = &root->node;
    for (waiting->parent = NULL; waiting;) {
        struct node *const dir = waiting;
        waiting = dir->parent;

        struct dentry *entry;
        for (uint32_t row = 0; (entry = dcache_each(dir, &row));) {
            rwlock_lock(&dir->lock);
            struct node *const child = dcache_remove(&fs->tree, dir, entry);
            rwlock_unlock(&dir->lock);
            if (child->kind == NODE_DIRECTORY) {
                child->parent = waiting;
                waiting = child;
                continue;
            }
            unname(fs, inode_of(child));
            node_put(&fs->tree, child);
        }
        orphan(fs, inode_of(dir));
        node_put(&fs->tree, dir);
    }
}
