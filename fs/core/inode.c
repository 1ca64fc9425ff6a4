#include "fs/core/inode.h"

#include <errno.h>
#include <sys/param.h>

#include "base/thread.h"
#include "fs/core/inode_impl.h"

/* A longer target is charged a page, as on tmpfs. */
#define TARGET_FREE_MAX 127

void inode_get(struct inode *inode)
{
    node_get(&inode->node);
}

void inode_put(struct fs *fs, struct inode *inode)
{
    lockdep_assert_outside(LOCK_DIRECTORY);
    node_put(&fs->tree, &inode->node);
}

void attr_set_time(struct node_attr *attr, enum node_time which, struct timespec time)
{
    attr->seconds[which] = time.tv_sec;
    attr->nanoseconds[which] = (uint32_t)time.tv_nsec;
}

static struct timespec attr_time(const struct node_attr *attr, enum node_time which)
{
    return (struct timespec){attr->seconds[which], attr->nanoseconds[which]};
}

static struct timespec read_clock(const struct fs *fs)
{
    struct stat file;
    if (fs->clock < 0 || futimens(fs->clock, NULL) || fstat(fs->clock, &file))
        clock_gettime(CLOCK_REALTIME, &file.st_mtim);
    return file.st_mtim;
}

void attr_stamp(const struct fs *fs, struct node_attr *attr, unsigned times)
{
    const struct timespec now = read_clock(fs);
    for (unsigned which = 0; which < NODE_TIMES; which++)
        if (times >> which & 1)
            attr_set_time(attr, which, now);
}

void attr_to_stat(uint64_t ino, const struct node_attr *attr, struct stat *out)
{
    static const struct stat zero;
    *out = zero;
    out->st_ino = ino;
    out->st_mode = attr->mode;
    out->st_nlink = attr->nlink;
    out->st_uid = attr->uid;
    out->st_gid = attr->gid;
    out->st_rdev = attr->rdev;
    out->st_size = (off_t)attr->size;
    out->st_blksize = PAGE_BYTES;
    out->st_blocks = (blkcnt_t)attr->blocks;
    out->st_atim = attr_time(attr, NODE_ATIME);
    out->st_mtim = attr_time(attr, NODE_MTIME);
    out->st_ctim = attr_time(attr, NODE_CTIME);
}

void inode_stat(const struct inode *inode, struct stat *out)
{
    const struct node_attr attr = inode_attr(inode);
    attr_to_stat(inode->node.ino, &attr, out);
}

mode_t inode_mode(const struct inode *inode)
{
    return inode_attr(inode).mode;
}

struct timespec inode_birth(const struct inode *inode)
{
    return (struct timespec){inode->born / NSEC_PER_SEC, inode->born % NSEC_PER_SEC};
}

unsigned inode_user_flags(const struct inode *inode)
{
    return inode->flags & INODE_USER_FLAGS;
}

void inode_set_user_flags(struct inode *inode, unsigned flags)
{
    const unsigned differing = (inode->flags ^ flags) & INODE_USER_FLAGS;
    if (differing)
        inode->flags ^= (uint8_t)differing;
}

void inode_exchange_extras(struct inode *live, struct inode *other)
{
    struct xattr *const xattrs = live->xattrs;
    live->xattrs = other->xattrs;
    other->xattrs = xattrs;
    const unsigned flags = live->flags;
    inode_set_user_flags(live, other->flags);
    inode_set_user_flags(other, flags);
    live->generation = other->generation;
}

const char *inode_target(const struct inode *inode)
{
    return inode->node.kind == NODE_SYMLINK ? inode->target : NULL;
}

void inode_publish(struct inode *inode, struct node_attr *attr)
{
    if (S_ISDIR(attr->mode)) {
        attr->size = (dcache_count(&inode->node) + 2) * DIRECTORY_ENTRY_SIZE;
    } else if (S_ISREG(attr->mode)) {
        const uint64_t space =
            MAX(inode->data.space, MIN(inode->data.space + page_above(inode->data.origin_end),
                                       page_above(inode->data.size)));
        attr->size = inode->data.size;
        const uint64_t most = MAX(space, page_above(attr->size));
        attr->blocks = MIN(space + ranges_bytes(inode->cached_holes), most) / DEV_BSIZE;
    }
    node_attr_write(&inode->node, attr);
}

/* A rollback can leave two inodes of one lineage, so each renewal takes a fresh generation. */
void inode_renew(struct fs *fs, struct inode *inode)
{
    if (inode->generation < fs->epoch)
        inode->generation = ++fs->generations;
}

void inode_commit(struct fs *fs, struct inode *inode, struct node_attr *attr, unsigned times)
{
    rwlock_assert_held(&inode->node.lock);
    attr_stamp(fs, attr, times & STAMP_NOT_CTIME ? times : times | STAMP_CTIME);
    inode_renew(fs, inode);
    inode_publish(inode, attr);
}

static uint64_t target_space(size_t length)
{
    return length > TARGET_FREE_MAX ? PAGE_BYTES : 0;
}

static size_t inode_size(size_t target_length)
{
    return offsetof(struct inode, target) + target_length + 1;
}

uint64_t inode_own_space(const struct inode *inode)
{
    return target_space(strlen(inode->target));
}

/* As on tmpfs, each hard link to a file takes one of nr_inodes. */
static uint64_t inodes_charged(const struct node_attr *attr)
{
    return S_ISDIR(attr->mode) ? 1 : MAX(attr->nlink, 1);
}

int inode_new(struct fs *fs, const struct node_attr *attr, uint64_t ino, const char *target,
              uint64_t overdraft, struct inode **out)
{
    const size_t length = target ? strlen(target) : 0;
    if (!counter_charge(&fs->inodes, inodes_charged(attr), overdraft))
        return -ENOSPC;
    const bool fits = counter_charge(&fs->store.space, target_space(length), overdraft);
    struct inode *const inode = fits ? pool_alloc(&fs->tree.pool, inode_size(length)) : NULL;
    if (!inode) {
        counter_release(&fs->store.space, fits ? target_space(length) : 0);
        counter_release(&fs->inodes, inodes_charged(attr));
        return fits ? -ENOMEM : -ENOSPC;
    }

    struct node_attr first = *attr;
    first.size = S_ISDIR(attr->mode) ? 2 * DIRECTORY_ENTRY_SIZE : length;
    first.blocks = target_space(length) / DEV_BSIZE;
    const enum node_kind kind = S_ISDIR(attr->mode) ? NODE_DIRECTORY
                                : target            ? NODE_SYMLINK
                                                    : NODE_OTHER;
    if (!ino)
        ino = FS_ROOT_INO + 1 + fs->base_ino + statistics_unique(&fs->statistics, FS_INODE_NUMBERS);

    memset((char *)inode + sizeof inode->node, 0, inode_size(0) - sizeof inode->node);
    node_init(&inode->node, kind, ino, &first);
    inode->born = attr->seconds[NODE_CTIME] * NSEC_PER_SEC + attr->nanoseconds[NODE_CTIME];
    inode->lineage = ino;
    inode->generation = fs->epoch;
    if (target)
        inode->node.target = memcpy(inode->target, target, length + 1);
    multilist_add(&fs->all, &inode->node.item);
    *out = inode;
    return 0;
}

void inode_orphan(struct fs *fs, struct inode *inode, struct node_attr *attr)
{
    rwlock_assert_held(&inode->node.lock);
    counter_release(&fs->inodes, inodes_charged(attr) - 1);
    attr->nlink = 0;
    if (inode_is_dir(inode))
        atomic_store(&inode->node.parent, NULL);
    inode->orphan = true;
    statistics_add(&fs->statistics, FS_ORPHANS_MADE, 1);
}

static int64_t metadata_space(const struct inode *inode)
{
    return (int64_t)(inode_own_space(inode) + xattrs_space(inode->xattrs));
}

void inode_enter_snapshot(struct fs *fs, struct inode *inode)
{
    data_enter_snapshot(&fs->store, &inode->data);
    fs->store.snapshot_space += metadata_space(inode);
}

void inode_release(struct tree *tree, struct node *node)
{
    struct fs *const fs = caa_container_of(tree, struct fs, tree);
    struct inode *const inode = inode_of(node);
    const struct node_attr attr = inode_attr(inode);

    multilist_remove(&fs->all, &node->item);
    if (inode->flags & INODE_HAS_HANDLE)
        handles_remove(&fs->handles, node);
    if (inode_is_dir(inode))
        dcache_release(tree, node);
    if (inode->data.in_snapshot)
        fs->store.snapshot_space -= metadata_space(inode);
    data_clear(&fs->store, &inode->data);
    xattrs_free(fs, inode->xattrs);
    ranges_clear(&tree->pool, &inode->cached_holes);
    counter_release(&fs->store.space, inode_own_space(inode));
    counter_release(&fs->inodes, inode->flags & INODE_UNCHARGED ? 0 : inodes_charged(&attr));
    if (inode->orphan)
        statistics_add(&fs->statistics, FS_ORPHANS_GONE, 1);
    deferred_free(&tree->deferred, &node->retired, inode_size(strlen(inode->target)));
}

void inode_discard_tree(struct fs *fs, struct inode *top)
{
    inode_dismantle(fs, top, NULL);
}

static void orphan_directory(struct fs *fs, struct inode *dir)
{
    struct node_attr attr;
    inode_lock(dir, &attr);
    inode_orphan(fs, dir, &attr);
    inode_publish(dir, &attr);
    inode_unlock(dir);
}

/* To need no memory, this chains the directories still to be emptied by their parent pointers. */
void inode_dismantle(struct fs *fs, struct inode *top, void (*unname)(struct fs *, struct inode *))
{
    struct node *waiting = &top->node;
    if (!inode_is_dir(top)) {
        inode_put(fs, top);
        return;
    }

    for (waiting->parent = NULL; waiting;) {
        struct node *const dir = waiting;
        waiting = dir->parent;

        struct dentry *entry;
        for (uint32_t row = 0; (entry = dcache_each(dir, &row));) {
            if (unname)
                rwlock_lock(&dir->lock);
            struct node *const child = dcache_remove(&fs->tree, dir, entry);
            if (unname)
                rwlock_unlock(&dir->lock);

            if (child->kind == NODE_DIRECTORY) {
                child->parent = waiting;
                waiting = child;
            } else {
                if (unname && child->refs > 1) {
                    rwlock_lock(&child->lock);
                    unname(fs, inode_of(child));
                    rwlock_unlock(&child->lock);
                }
                node_put(&fs->tree, child);
            }
            deferred_poll(&fs->tree.deferred);
        }
        if (unname && dir->refs > 1)
            orphan_directory(fs, inode_of(dir));
        node_put(&fs->tree, dir);
    }
}
