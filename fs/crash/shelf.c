#include "fs/crash/shelf.h"

#include <errno.h>

#include "fs/core/file.h"
#include "fs/crash/publish.h"
#include "fs/snapshot/copy.h"
#include "walk/subtree.h"

struct item {
    const struct dentry *entry; /* in the source */
    struct inode *copy;         /* a reference, once a state has needed it */
};

struct rack {
    struct inode *dir; /* in the source */
    struct array remainder;
    struct array items;
    struct inode *holder;        /* a reference to the live directory with dir's number, or NULL */
    struct node spare;           /* has the entries of the copies, unless they are placed */
    size_t copied;               /* how many of the items have a copy */
    struct array subdirectories; /* the nodes of the copies that are directories */
    bool placed;                 /* the copies are the holder's oldest entries */
};

typedef int visitor(struct shelf *shelf, struct inode *inode, struct inode *dir);

static struct rack *rack_at(const struct shelf *shelf, size_t index)
{
    return (struct rack *)shelf->racks.items + index;
}

static struct rack *rack_of(const struct shelf *shelf, const struct inode *dir)
{
    const size_t place = map_number(&shelf->indexes, dir->node.ino);
    return place ? rack_at(shelf, place - 1) : NULL;
}

static struct item *item_at(const struct rack *rack, size_t index)
{
    return (struct item *)rack->items.items + index;
}

/* Visits top and all below it. The directory of top is given as NULL. */
static int visit_tree(struct shelf *shelf, struct inode *top, visitor *visit)
{
    AUTO(subtree_end) struct subtree subtree = {0};
    void *dir = NULL;
    for (struct inode *inode = top;;) {
        int rc = visit(shelf, inode, dir);
        if (!rc && inode_is_dir(inode))
            rc = subtree_enter(&subtree, &inode->node, inode);
        const struct dentry *const entry = rc ? NULL : subtree_next(&subtree, &dir);
        if (!entry)
            return rc;
        inode = inode_of(dentry_node(entry));
    }
}

static int want(struct shelf *shelf, const struct inode *inode)
{
    return map_set(&shelf->wanted, inode->node.ino, 1);
}

static int unshelve(struct shelf *shelf, struct inode *copy, struct inode *dir)
{
    (void)dir;
    if (!(copy->flags & INODE_SHELVED))
        return want(shelf, copy);
    copy->flags &= (uint8_t)~INODE_SHELVED;
    return 0;
}

/*
 * Every name of a file has to get the same copy, and copy_tree() refuses a damaged file. A
 * character device may be a whiteout, which a rename makes without giving it a history.
 */
static bool is_built_anew(const struct shelf *shelf, const struct inode *inode)
{
    return log_history(shelf->log, inode->node.ino) || S_ISCHR(inode_mode(inode)) ||
           map_number(&shelf->wanted, inode->node.ino) ||
           (!inode_is_dir(inode) && (inode_attr(inode).nlink > 1 || file_is_damaged(inode)));
}

/* An inode that is built anew needs all the directories above it built anew too. */
static int add_racks(struct shelf *shelf, struct inode *inode, struct inode *dir)
{
    if (dir && !is_built_anew(shelf, inode))
        return 0;
    for (dir = dir && !inode_is_dir(inode) ? dir : inode; !rack_of(shelf, dir);
         dir = inode_of(dir->node.parent)) {
        if (array_push(&shelf->racks, &(struct rack){.dir = dir}, sizeof(struct rack)) ||
            map_set(&shelf->indexes, dir->node.ino, shelf->racks.count))
            return -ENOMEM;
    }
    return 0;
}

static int fill_rack(struct shelf *shelf, struct rack *rack)
{
    struct history *const history = log_history(shelf->log, rack->dir->node.ino);
    int rc = 0;
    const struct dentry *entry;
    for (uint32_t row = 0; !rc && (entry = dcache_each(&rack->dir->node, &row));) {
        const struct inode *const inode = inode_of(dentry_node(entry));
        if (history && !log_history(shelf->log, inode->node.ino))
            history->has_untouched = true;
        rc = rack_of(shelf, inode) || is_built_anew(shelf, inode)
                 ? array_push(&rack->remainder, &entry, sizeof(struct dentry *))
                 : array_push(&rack->items, &(struct item){.entry = entry}, sizeof(struct item));
    }
    return rc;
}

/* The copies that are in the live tree stay there, and go when it is retired. */
static void empty(struct shelf *shelf)
{
    struct fs *const fs = shelf->log->fs;
    for (size_t i = 0; i < shelf->racks.count; i++) {
        struct rack *const rack = rack_at(shelf, i);
        for (size_t j = 0; j < rack->copied; j++)
            inode_put(fs, item_at(rack, j)->copy);
        struct dentry *entry;
        for (uint32_t row = 0; (entry = dcache_each(&rack->spare, &row));) {
            struct node *const copy = dcache_remove(&fs->tree, &rack->spare, entry);
            if (copy->kind == NODE_DIRECTORY)
                copy->parent = copy;
            inode_discard_tree(fs, inode_of(copy));
        }
        dcache_release(&fs->tree, &rack->spare);
        if (rack->holder)
            inode_put(fs, rack->holder);
        array_free(&rack->remainder);
        array_free(&rack->items);
        array_free(&rack->subdirectories);
    }
    array_free(&shelf->racks);
    map_free(&shelf->indexes);
    shelf->sorted = false;
}

int shelf_review(struct shelf *shelf)
{
    struct fs *const fs = shelf->log->fs;
    if (shelf->sorted && fs_shelf_is_intact(fs))
        return 0;

    int rc = 0;
    for (size_t i = 0; i < shelf->racks.count; i++)
        for (size_t j = 0; j < rack_at(shelf, i)->copied && !rc; j++)
            rc = visit_tree(shelf, item_at(rack_at(shelf, i), j)->copy, unshelve);
    for (const struct snapshot *at = fs->snapshots; at && !rc; at = at->next)
        rc = want(shelf, at->dir);
    empty(shelf);
    fs->shelf_lent = false;
    fs->shelf_changes = fs->closed_changes;

    rc = rc ? rc : visit_tree(shelf, shelf->source, add_racks);
    for (size_t i = 0; i < shelf->racks.count && !rc; i++)
        rc = fill_rack(shelf, rack_at(shelf, i));
    shelf->sorted = !rc;
    return rc;
}

const struct array *shelf_remainder(const struct shelf *shelf, const struct inode *dir)
{
    const struct rack *const rack = shelf ? rack_of(shelf, dir) : NULL;
    return rack ? &rack->remainder : NULL;
}

/* Moves the copies from the spare to the holder, or back. */
static int move_items(struct fs *fs, struct rack *rack)
{
    struct node *const holder = &rack->holder->node;
    struct node_attr attr;
    inode_lock(rack->holder, &attr);
    const int rc = rack->placed ? dcache_transfer(&fs->tree, holder, &rack->spare,
                                                  dcache_count(holder) - rack->copied)
                                : dcache_transfer(&fs->tree, &rack->spare, holder, 0);
    if (!rc) {
        rack->placed = !rack->placed;
        const uint32_t count = (uint32_t)rack->subdirectories.count;
        for (uint32_t i = 0; i < count; i++) {
            struct node *const below = ((struct node **)rack->subdirectories.items)[i];
            below->parent = rack->placed ? holder : below;
        }
        attr.nlink += rack->placed ? count : -count;
        inode_publish(rack->holder, &attr);
    }
    inode_unlock(rack->holder);
    return rc;
}

static int leave_holder(struct fs *fs, struct rack *rack)
{
    const int rc = rack->placed ? move_items(fs, rack) : 0;
    if (!rc && rack->holder) {
        inode_put(fs, rack->holder);
        rack->holder = NULL;
    }
    return rc;
}

static int mark_shelved(struct shelf *shelf, struct inode *copy, struct inode *dir)
{
    (void)shelf, (void)dir;
    copy->flags |= INODE_SHELVED;
    return 0;
}

static int shelve(struct shelf *shelf, struct rack *rack, struct inode *copy)
{
    const int rc = visit_tree(shelf, copy, mark_shelved);
    if (rc || !inode_is_dir(copy))
        return rc;
    return array_push(&rack->subdirectories, &(struct node *){&copy->node}, sizeof(struct node *));
}

static int copy_item(struct shelf *shelf, struct rack *rack, struct item *item)
{
    struct fs *const fs = shelf->log->fs;
    struct dentry *const entry = dcache_entry_new(&fs->tree, dentry_name(item->entry));
    int rc = entry ? dcache_reserve(&fs->tree, &rack->spare, 1) : -ENOMEM;
    if (!rc)
        rc = copy_tree(fs, inode_of(dentry_node(item->entry)), COPY_CRASHED, NULL, &item->copy);
    if (!rc && (rc = shelve(shelf, rack, item->copy)))
        inode_discard_tree(fs, item->copy);
    if (rc) {
        dcache_entry_discard(&fs->tree, entry);
        return rc;
    }
    entry->mark = rack->holder == fs_root(fs); /* see directory_is_news() */
    inode_get(item->copy);
    dcache_insert(&rack->spare, entry, &item->copy->node);
    rack->copied++;
    return 0;
}

static int place_items(struct shelf *shelf, struct rack *rack)
{
    int rc = 0;
    while (!rc && rack->copied < rack->items.count)
        rc = copy_item(shelf, rack, item_at(rack, rack->copied));
    return rc || !rack->copied ? rc : move_items(shelf->log->fs, rack);
}

static int find_holder(struct shelf *shelf, struct inode *inode, struct inode *dir)
{
    (void)dir;
    struct rack *const rack = rack_of(shelf, inode);
    if (rack)
        inode_get(rack->holder = inode);
    return 0;
}

/* The root is the one directory in which the kernel may have cached such a name as missing. */
static int tell_new_names(const struct shelf *shelf, const struct invalidator *invalidator)
{
    struct fs *const fs = shelf->log->fs;
    const struct rack *const rack = rack_of(shelf, fs_root(fs));
    int rc = 0;
    for (size_t i = 0; !rack->placed && i < rack->items.count && !rc; i++) {
        const struct name name = dentry_name(item_at(rack, i)->entry);
        if (!dcache_find(&fs->tree, &fs_root(fs)->node, name))
            rc = invalidator->stale_name(invalidator->context, fs_root(fs), name);
    }
    return rc;
}

int shelf_publish(struct shelf *shelf, struct inode *root, const struct invalidator *invalidator)
{
    struct fs *const fs = shelf->log->fs;
    int rc = invalidator ? tell_new_names(shelf, invalidator) : 0;
    for (size_t i = 0; i < shelf->racks.count && !rc; i++)
        rc = leave_holder(fs, rack_at(shelf, i));
    if (rc) {
        inode_discard_tree(fs, root);
        return rc;
    }
    if ((rc = publish_tree(fs, root, invalidator)))
        return rc;
    publish_retire(fs, root);
    fs->shelf_changes = fs->closed_changes;

    rc = visit_tree(shelf, fs_root(fs), find_holder);
    for (size_t i = 0; i < shelf->racks.count && !rc; i++)
        if (rack_at(shelf, i)->holder)
            rc = place_items(shelf, rack_at(shelf, i));
    return rc;
}

void shelf_free(struct shelf *shelf)
{
    empty(shelf);
    map_free(&shelf->wanted);
}
