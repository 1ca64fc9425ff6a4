#include "fs/crash/rebuild.h"

#include <errno.h>

#include "fs/core/export.h"
#include "fs/crash/rewind.h"
#include "fs/snapshot/copy.h"

/* A name whose changes are lost, so that it leads to the inode that it had before them. */
struct reversal {
    const struct slot *slot;
    size_t next; /* the directory's next reversal, as an index + 1 */
};

struct unfilled {
    const struct inode *from;
    struct inode *to;
};

struct rebuilding {
    struct fs *fs;
    const struct choice *choice;
    const struct shelf *shelf;
    bool may_share;
    struct array reversals;
    struct map reversed; /* a slot's hash -> 1 */
    struct map firsts;   /* a directory's number -> its first reversal, as an index + 1 */
    struct map copies;   /* the number of an inode that may come up again -> its copy */
    struct array unfilled;
};

/* Each change to a name needs the one before, so only the first lost change matters. */
static int reverse(struct rebuilding *rebuilding, const struct slot *slot)
{
    struct map_slot *const seen = map_at(&rebuilding->reversed, slot->hash);
    if (!seen || seen->number)
        return seen ? 0 : -ENOMEM;
    seen->number = 1;

    if (!slot->before)
        return 0;
    struct map_slot *const first = map_at(&rebuilding->firsts, slot->dir->inode->node.ino);
    if (!first || array_push(&rebuilding->reversals, &(struct reversal){slot, first->number},
                             sizeof(struct reversal)))
        return -ENOMEM;
    first->number = rebuilding->reversals.count;
    return 0;
}

static int find_reversals(struct rebuilding *rebuilding)
{
    const struct crash *const log = rebuilding->choice->log;
    int rc = 0;
    for (uint64_t number = log->oldest; number < log->next && !rc; number++) {
        const struct undo_record *const record = log_at(log, number);
        if (!record || !record_is_names(record) || choice_keeps(rebuilding->choice, record, 0))
            continue;
        for (unsigned i = 0; i < record->names.count && !rc; i++)
            rc = reverse(rebuilding, &record->names.slots[i]);
    }
    return rc;
}

/* same says that the copy is sure to equal from. Otherwise a later rollback must replace it. */
static int copy_rewound(struct rebuilding *rebuilding, struct inode *from,
                        const struct history *history, bool same, struct inode **out)
{
    struct fs *const fs = rebuilding->fs;
    struct inode *copy;
    int rc = copy_inode(fs, from, COPY_CRASHED, &copy);
    if (rc)
        return rc;
    /* inode_renew() would keep a recent generation, which other new inodes share. */
    if (!same)
        copy->generation = ++fs->generations;
    if (history && (rc = rewind_inode(rebuilding->choice, history, copy)))
        inode_put(fs, copy);
    else
        *out = copy;
    return rc;
}

/* Returns a reference to what stands for from in the new tree. */
static int counterpart(struct rebuilding *rebuilding, struct inode *from, struct inode **out)
{
    const struct history *const history = log_history(rebuilding->choice->log, from->node.ino);
    if (!history && (inode_is_dir(from) || inode_attr(from).nlink == 1)) {
        if (!rebuilding->may_share || inode_is_dir(from) || export_knows(rebuilding->fs, from))
            return copy_rewound(rebuilding, from, NULL, true, out);
        inode_get(*out = from);
        return 0;
    }

    struct map_slot *const slot = map_at(&rebuilding->copies, from->node.ino);
    if (!slot)
        return -ENOMEM;
    if (!slot->pointer) {
        const int rc = copy_rewound(rebuilding, from, history, false, out);
        slot->pointer = rc ? NULL : *out;
        return rc;
    }
    if (inode_is_dir(from))
        return -EUCLEAN;
    inode_get(*out = slot->pointer);
    return copy_add_name(rebuilding->fs, *out, COPY_CRASHED);
}

static int queue(struct rebuilding *rebuilding, const struct inode *from, struct inode *to)
{
    return array_push(&rebuilding->unfilled, &(struct unfilled){from, to}, sizeof(struct unfilled));
}

static int add_entry(struct rebuilding *rebuilding, struct inode *dir, struct name name,
                     struct inode *from)
{
    struct tree *const tree = &rebuilding->fs->tree;
    rwlock_lock(&dir->node.lock);
    struct dentry *const entry = dcache_prepare(tree, &dir->node, name);
    rwlock_unlock(&dir->node.lock);
    struct inode *inode;
    const int rc = entry ? counterpart(rebuilding, from, &inode) : -ENOMEM;
    if (rc) {
        dcache_entry_discard(tree, entry);
        return rc;
    }
    dcache_insert(&dir->node, entry, &inode->node);
    return inode_is_dir(inode) ? queue(rebuilding, from, inode) : 0;
}

static const struct dentry *next_entry(const struct inode *dir, const struct array *remainder,
                                       uint32_t *row)
{
    if (!remainder)
        return dcache_each(&dir->node, row);
    return *row < remainder->count ? ((const struct dentry **)remainder->items)[(*row)++] : NULL;
}

static int fill(struct rebuilding *rebuilding, struct unfilled dir)
{
    const uint64_t ino = dir.from->node.ino;
    const size_t queued = rebuilding->unfilled.count;
    const bool changed = log_history(rebuilding->choice->log, ino);
    const struct array *const remainder = shelf_remainder(rebuilding->shelf, dir.from);
    int rc = dcache_reserve(&rebuilding->fs->tree, &dir.to->node,
                            remainder ? remainder->count : dcache_count(&dir.from->node));

    const struct dentry *entry;
    for (uint32_t row = 0; !rc && (entry = next_entry(dir.from, remainder, &row));) {
        const struct name name = dentry_name(entry);
        if (!changed || !map_number(&rebuilding->reversed, log_hash_name(ino, name)))
            rc = add_entry(rebuilding, dir.to, name, inode_of(dentry_node(entry)));
    }

    for (size_t at = map_number(&rebuilding->firsts, ino); at && !rc;) {
        const struct reversal reversal = ((struct reversal *)rebuilding->reversals.items)[at - 1];
        rc = add_entry(rebuilding, dir.to, reversal.slot->name, reversal.slot->before->inode);
        at = reversal.next;
    }

    struct node_attr attr = inode_attr(dir.to);
    attr.nlink =
        2 + (uint32_t)(rebuilding->unfilled.count - queued); /* one for each subdirectory */
    inode_publish(dir.to, &attr);
    return rc;
}

int rebuild_tree(const struct choice *choice, struct inode *source, const struct shelf *shelf,
                 struct inode **out)
{
    struct fs *const fs = choice->log->fs;
    struct rebuilding rebuilding = {
        .fs = fs, .choice = choice, .shelf = shelf, .may_share = !choice->log->recording};

    /* A crash works on a full mount: what it copies takes the place of what it was copied from. */
    const uint64_t reserve = atomic_exchange(&fs->store.reserve, COUNTER_FORCE);
    *out = NULL;
    int rc = find_reversals(&rebuilding);
    if (!rc)
        rc = copy_rewound(&rebuilding, source, log_history(choice->log, FS_ROOT_INO), false, out);
    if (!rc) {
        (*out)->node.parent = &(*out)->node;
        rc = queue(&rebuilding, source, *out);
    }
    while (!rc && rebuilding.unfilled.count)
        rc = fill(&rebuilding,
                  ((struct unfilled *)rebuilding.unfilled.items)[--rebuilding.unfilled.count]);
    uint64_t lifted = COUNTER_FORCE;
    (void)atomic_compare_exchange_strong(&fs->store.reserve, &lifted, reserve);

    if (rc && *out)
        inode_discard_tree(fs, *out);
    array_free(&rebuilding.reversals);
    array_free(&rebuilding.unfilled);
    map_free(&rebuilding.reversed);
    map_free(&rebuilding.firsts);
    map_free(&rebuilding.copies);
    return rc;
}
