#include "fs/crash/publish.h"

#include <errno.h>

#include "base/map.h"
#include "fs/core/directory.h"
#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/core/known.h"
#include "walk/subtree.h"

/* Context: dir is frozen. No request can name what is shelved, or anything below it. */
static int list_unshelved(const struct fs *fs, struct inode *dir, struct array *inodes)
{
    RWLOCK_GUARD(&dir->node.lock);
    struct dcache_cursor cursor = {0};
    int rc = 0;
    for (const struct dentry *entry; !rc && (entry = dcache_next(&dir->node, &cursor));) {
        struct inode *const inode = inode_of(dentry_node(entry));
        if (!(inode->flags & INODE_SHELVED))
            rc = array_push(inodes, &inode, sizeof(struct inode *));
        else if (fs_shelf_is_intact(fs))
            break;
    }
    return rc;
}

/* Locking fs->writers also stops changes to removed files, which no walk of the tree would find. */
static int freeze_mounted(struct fs *fs)
{
    rwsem_lock(&fs->writers);

    AUTO(array_free) struct array waiting = {0};
    int rc = array_push(&waiting, &(struct inode *){fs_root(fs)}, sizeof(struct inode *));
    while (!rc && waiting.count) {
        struct inode *const inode = ((struct inode **)waiting.items)[--waiting.count];
        freeze_inode(fs, inode);
        if (inode_is_dir(inode))
            rc = list_unshelved(fs, inode, &waiting);
    }
    return rc;
}

int publish_begin(struct crash *log)
{
    struct fs *const fs = log->fs;
    rwlock_lock(&fs->snapshot_lock);
    freeze_begin(fs, FREEZE_ALL);
    const int rc = fs->mounted ? freeze_mounted(fs) : 0;
    rwlock_lock(&log->lock);
    return rc;
}

void publish_end(struct crash *const *log)
{
    struct fs *const fs = (*log)->fs;
    rwlock_unlock(&(*log)->lock);
    if (fs->mounted)
        rwsem_unlock(&fs->writers);
    freeze_end(fs);
    rwlock_unlock(&fs->snapshot_lock);
    fs_prune_snapshots(fs);
}

/*
 * A directory's heir is the directory of the new tree that has its inode number. This maps the
 * numbers to heirs, unless only the root has snapshots.
 */
static int find_heirs(struct fs *fs, struct inode *root, struct map *heirs)
{
    const struct snapshot *below_root = fs->snapshots;
    while (below_root && below_root->dir == fs_root(fs))
        below_root = below_root->next;
    if (!below_root)
        return 0;

    AUTO(subtree_end) struct subtree subtree = {0};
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
    return rc;
}

/*
 * Moves each snapshot to its directory's heir. A snapshot is left behind, to be pruned, if there is
 * no heir or its directory had been removed before the crash.
 */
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

/* Names are invalidated first: the kernel then drops unused inodes below them by itself. */
static int tell(struct fs *fs, const struct inode *root, const struct array *known,
                const struct invalidator *invalidator)
{
    struct inode *const live = fs_root(fs);
    int rc = invalidator->stale_path(invalidator->context, NULL, ".");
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

static void exchange(struct fs *fs, struct inode *root, bool cached)
{
    struct inode *const live = fs_root(fs);
    struct node_attr old_attr;
    struct node_attr new_attr = inode_attr(root);

    struct dentry *entry;
    for (uint32_t row = 0; (entry = dcache_each(&root->node, &row));)
        entry->mark = cached; /* see directory_is_news() */

    inode_lock(live, &old_attr);
    dcache_exchange(&live->node, &root->node);
    inode_exchange_extras(live, root);
    inode_publish(live, &new_attr);
    inode_unlock(live);
    inode_publish(root, &old_attr);
}

int publish_tree(struct fs *fs, struct inode *root, const struct invalidator *invalidator)
{
    struct array known = {0};
    AUTO(map_free) struct map heirs = {0};
    int rc = find_heirs(fs, root, &heirs);
    if (!rc)
        rc = known_collect(fs, &known);
    if (!rc && invalidator)
        rc = tell(fs, root, &known, invalidator);
    if (!rc) {
        for (size_t i = 0; i < known.count; i++)
            known_at(&known, i)->flags |= INODE_KILLED;
        exchange(fs, root, invalidator);
        hand_down_snapshots(fs, &heirs);
        fs->closed_changes++;
    }
    known_release(fs, &known);
    if (rc)
        inode_discard_tree(fs, root);
    return rc;
}

/*
 * A file with several names may keep some in a clone that is still being moved into the tree. A
 * file with one name that the crash has not killed may be shared with the new tree, and keeps it.
 */
static void unname(struct fs *fs, struct inode *file)
{
    if (inode_attr(file).nlink > 1 || known_is_killed(file))
        directory_drop_link(fs, file);
}

void publish_retire(struct fs *fs, struct inode *root)
{
    inode_dismantle(fs, root, unname);
}
