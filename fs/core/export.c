#include "fs/core/export.h"

#include <errno.h>
#include <sys/mman.h>

#include "fs/core/inode_impl.h"

/* In node.reader: several threads have read the attributes, or one whose id is unknown. */
#define READER_ANY UINT32_MAX

bool export_begin(struct fs *fs)
{
    RWLOCK_GUARD(&fs->freeze_lock);
    rwsem_lock(&fs->writers);
    const bool was_mounted = atomic_exchange(&fs->mounted, true);
    rwsem_unlock(&fs->writers);
    return !was_mounted;
}

void export_lend(struct fs *fs, struct inode *inode)
{
    if (inode == inode_of(fs->tree.root)) {
        inode_put(fs, inode);
        return;
    }
    if (inode->flags & INODE_SHELVED) {
        inode->flags &= (uint8_t)~INODE_SHELVED;
        fs->shelf_lent = true;
    }
    if (!(inode->flags & INODE_HAS_HANDLE) && handles_add(&fs->handles, &inode->node))
        inode->flags |= INODE_HAS_HANDLE;
    atomic_fetch_add_explicit(&inode->lookups, 1, memory_order_relaxed);
}

/* Context: a reference. The cache has no pages of an inode that it has forgotten. */
static void forget_pages(struct fs *fs, struct inode *inode)
{
    RWLOCK_GUARD(&inode->node.lock);
    if (!atomic_load(&inode->lookups)) {
        inode->cache_marks = 0;
        inode->mtime_kept_until = 0;
        if (inode->cached_holes) {
            struct node_attr attr = inode_attr(inode);
            ranges_clear(&fs->tree.pool, &inode->cached_holes);
            inode_publish(inode, &attr);
        }
    }
}

void export_forget(struct fs *fs, struct inode *inode, uint64_t count)
{
    /* The root's references are not counted: the cache knows it without being lent one. */
    if (inode == inode_of(fs->tree.root) || !count)
        return;
    if (atomic_fetch_sub(&inode->lookups, count) == count)
        forget_pages(fs, inode);
    /* A removed directory that has other references most likely has them from its snapshots. */
    const bool may_have_snapshots =
        inode_is_dir(inode) && !inode->node.parent && inode->node.refs > count;
    node_put_many(&fs->tree, &inode->node, count);
    if (may_have_snapshots && fs->mounted)
        fs_try_prune_snapshots(fs);
    deferred_poll(&fs->tree.deferred);
}

/* Chains the known inodes through a field that nothing reads once the cache is gone. */
static bool collect(void *context, struct multilist_item *item)
{
    struct inode **const known = context;
    struct inode *const inode = inode_of_item(item);
    if (atomic_load(&inode->lookups)) {
        inode->next_known = *known;
        *known = inode;
    }
    return false;
}

void export_end(struct fs *fs)
{
    struct inode *known = NULL;
    RWLOCK_GUARD(&fs->freeze_lock);
    atomic_store(&fs->mounted, false);
    multilist_find(&fs->all, collect, &known);
    while (known) {
        struct inode *const inode = known;
        known = inode->next_known;
        inode->claims = 0;
        export_forget(fs, inode, atomic_load(&inode->lookups));
    }
}

bool export_knows(struct fs *fs, const struct inode *inode)
{
    return inode == inode_of(fs->tree.root) || atomic_load(&inode->lookups);
}

struct inode *export_recall(struct fs *fs, uint64_t address)
{
    return inode_of(handles_find(&fs->handles, address));
}

static bool has_number(void *context, struct multilist_item *item)
{
    struct inode *const inode = inode_of_item(item);
    return inode->node.ino == *(const uint64_t *)context && atomic_load(&inode->lookups) &&
           node_try_get(&inode->node);
}

struct inode *export_find(struct fs *fs, uint64_t ino)
{
    struct multilist_item *const item = multilist_find(&fs->all, has_number, &ino);
    return item ? inode_of_item(item) : NULL;
}

bool fs_has_orphans(struct fs *fs)
{
    /* In this order, an orphan that comes or goes during the sums can only add to the gap. */
    const uint64_t gone = statistics_sum(&fs->statistics, FS_ORPHANS_GONE);
    return fs_orphans_made(fs) > gone;
}

uint64_t fs_orphans_made(struct fs *fs)
{
    return statistics_sum(&fs->statistics, FS_ORPHANS_MADE);
}

void fs_note_refusal(struct fs *fs)
{
    statistics_add(&fs->statistics, FS_REFUSALS, 1);
}

void export_mark(struct inode *inode, enum cache_mark mark)
{
    if (!export_has_mark(inode, mark))
        inode->cache_marks |= (uint8_t)mark;
}

bool export_unmark(struct inode *inode, enum cache_mark mark)
{
    return export_has_mark(inode, mark) &&
           atomic_fetch_and(&inode->cache_marks, (uint8_t)~mark) & mark;
}

bool export_has_mark(const struct inode *inode, unsigned marks)
{
    return inode->cache_marks & marks;
}

void export_note_reader(struct inode *inode, uint32_t thread)
{
    const uint32_t own = thread ? thread : READER_ANY;
    uint32_t seen = inode->node.reader;
    while (seen != own && seen != READER_ANY &&
           !atomic_compare_exchange_weak(&inode->node.reader, &seen, seen ? READER_ANY : own))
        continue;
}

/*
 * This must be an exchange and not a load, so that a reader that comes after it is sure to see the
 * change that came before it.
 */
bool export_take_readers(struct inode *inode, uint32_t thread)
{
    const uint32_t seen = atomic_exchange(&inode->node.reader, 0);
    return seen && seen != thread;
}

int export_use_kernel_clock(struct fs *fs)
{
    if (fs->clock < 0)
        fs->clock = memfd_create("rcufs-clock", MFD_CLOEXEC);
    return fs->clock < 0 ? -errno : 0;
}
