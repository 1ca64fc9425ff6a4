#include "fs/core/fs.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/cleanup.h"
#include "fs/core/export.h"
#include "fs/core/inode_impl.h"
#include "fs/data/cold.h"

#define INODE_BATCH 64

static bool limit_is_valid(uint64_t limit)
{
    return limit && limit <= FS_LIMIT_MAX;
}

static int make_root(struct fs *fs, const struct fs_config *config)
{
    struct node_attr attr = {
        .mode = S_IFDIR | (config->mode & ALLPERMS),
        .nlink = 2,
        .uid = config->uid,
        .gid = config->gid,
    };
    attr_stamp(fs, &attr, STAMP_ATIME | STAMP_MTIME | STAMP_CTIME);

    struct inode *root;
    const int rc = inode_new(fs, &attr, FS_ROOT_INO, NULL, 0, &root);
    if (rc)
        return rc;
    fs->tree.root = &root->node;
    root->node.parent = &root->node;
    return 0;
}

int fs_new(const struct fs_config *config, struct fs **out)
{
    if (!limit_is_valid(config->size) || !limit_is_valid(config->nr_inodes) ||
        (config->mem ? config->mem < FS_MEM_MIN || config->mem > FS_LIMIT_MAX
                     : config->spill_fd >= 0))
        return -EINVAL;

    struct fs *const fs = aligned_alloc(alignof(struct fs), sizeof *fs);
    if (!fs)
        return -ENOMEM;
    *fs = (struct fs){
        .uid = config->uid, .gid = config->gid, .noxattr = config->noxattr, .clock = -1};
    rwlock_set_class(&fs->snapshot_lock, LOCK_SNAPSHOTS);
    rwlock_set_class(&fs->freeze_lock, LOCK_FREEZE);
    LOCKDEP(for (unsigned i = 0; i < HANDLES_SHARDS; i++)
                rwlock_set_class(&fs->handles.shards[i].lock, LOCK_LEAF));

    int rc = tree_init(&fs->tree, inode_release);
    rc = rc ? rc : counter_init(&fs->inodes, config->nr_inodes, INODE_BATCH);
    rc = rc ? rc : multilist_init(&fs->all);
    rc = rc ? rc : statistics_init(&fs->statistics);
    rc = rc ? rc : rwsem_init(&fs->writers);
    rc =
        rc ? rc : store_init(&fs->store, &fs->tree.deferred, page_above(config->size), config->mem);
    if (!rc && config->mem)
        rc = cold_start(&fs->store, config->mem, config->spill_fd);
    rc = rc ? rc : make_root(fs, config);
    if (rc) {
        fs_free(fs);
        return rc;
    }
    *out = fs;
    return 0;
}

void fs_free_snapshots(struct fs *fs, struct snapshot *list)
{
    for (struct snapshot *snapshot; (snapshot = list); free(snapshot)) {
        list = snapshot->next;
        fs->freeing++;
        inode_discard_tree(fs, snapshot->root);
        inode_put(fs, snapshot->dir);
        fs->freeing--;
    }
}

/* Context: snapshot_lock, which this releases. */
static void prune_and_unlock(struct fs *fs)
{
    struct snapshot *pruned = NULL;
    for (struct snapshot **place = &fs->snapshots, *snapshot; (snapshot = *place);) {
        if (atomic_load(&snapshot->dir->node.parent)) {
            place = &snapshot->next;
            continue;
        }
        *place = snapshot->next;
        snapshot->next = pruned;
        pruned = snapshot;
    }
    rwlock_unlock(&fs->snapshot_lock);
    fs_free_snapshots(fs, pruned);
}

void fs_prune_snapshots(struct fs *fs)
{
    rwlock_lock(&fs->snapshot_lock);
    prune_and_unlock(fs);
}

void fs_try_prune_snapshots(struct fs *fs)
{
    if (rwlock_try_lock(&fs->snapshot_lock))
        prune_and_unlock(fs);
}

uint64_t fs_free(struct fs *fs)
{
    uint64_t leaked = 0;
    if (fs->tree.root) {
        if (fs->mounted)
            export_end(fs);
        fs_free_snapshots(fs, fs->snapshots);
        inode_discard_tree(fs, fs_root(fs));
        leaked = counter_read(&fs->inodes).used;
    }
    if (fs->store.cold)
        leaked += cold_stop(&fs->store);
    leaked += store_destroy(&fs->store);
    handles_destroy(&fs->handles);
    rwsem_destroy(&fs->writers);
    statistics_destroy(&fs->statistics);
    multilist_destroy(&fs->all);
    counter_destroy(&fs->inodes);
    leaked += tree_destroy(&fs->tree);
    fd_close(&(int){fs->clock});
    free(fs);
    return leaked;
}

bool fs_hides_xattrs(const struct fs *fs)
{
    return fs->noxattr;
}

struct inode *fs_root(struct fs *fs)
{
    return inode_of(fs->tree.root);
}

unsigned fs_enter(struct fs *fs)
{
    return rwsem_read_lock(&fs->writers);
}

bool fs_try_enter(struct fs *fs, unsigned *pass)
{
    return rwsem_try_read_lock(&fs->writers, pass);
}

void fs_leave(struct fs *fs, unsigned pass)
{
    rwsem_read_unlock(&fs->writers, pass);
    deferred_poll(&fs->tree.deferred);
}

uint64_t fs_change_count(struct fs *fs)
{
    return rwsem_read_count(&fs->writers) + fs->closed_changes;
}

static uint64_t unused(struct counter_reading reading)
{
    return reading.limit - MIN(reading.used, reading.limit);
}

void fs_statfs(struct fs *fs, struct statvfs *out)
{
    const struct counter_reading space = counter_read(&fs->store.space);
    const struct counter_reading inodes = counter_read(&fs->inodes);
    const uint64_t room = fs->store.cold ? cold_room(fs->store.cold, true) : UINT64_MAX;

    *out = (struct statvfs){
        .f_bsize = PAGE_BYTES,
        .f_frsize = PAGE_BYTES,
        .f_blocks = space.limit / PAGE_BYTES,
        .f_bfree = unused(space) / PAGE_BYTES,
        .f_bavail = MIN(unused(space), room) / PAGE_BYTES,
        .f_files = inodes.limit,
        .f_ffree = unused(inodes),
        .f_favail = unused(inodes),
        .f_namemax = NAME_LENGTH_MAX,
    };
}

void fs_prepare_write(struct fs *fs, uint32_t bytes)
{
    if (!fs->store.cold)
        pages_prepare(&fs->store.pages, bytes / PAGE_BYTES);
}

struct fs_room fs_room(struct fs *fs, bool exact)
{
    struct store *const store = &fs->store;
    const uint64_t used =
        exact ? counter_read(&store->space).used : counter_estimate(&store->space);
    struct fs_room room = {.space = (int64_t)store->size - (int64_t)used};
    room.certain =
        MIN((uint64_t)MAX(room.space, 0), store->cold ? cold_room(store->cold, exact) : UINT64_MAX);
    room.reserve = MIN(store->reserve, store->cold ? store->cold->reserve : UINT64_MAX);
    return room;
}

void fs_usage(struct fs *fs, struct fs_usage *out)
{
    const struct counter_reading space = counter_read(&fs->store.space);
    const struct counter_reading inodes = counter_read(&fs->inodes);
    *out = (struct fs_usage){
        .size = space.limit,
        .used = space.used,
        .peak = space.peak,
        .nr_inodes = inodes.limit,
        .inodes = inodes.used,
        .peak_inodes = inodes.peak,
        .hot = space.used,
        .refusals = statistics_sum(&fs->statistics, FS_REFUSALS),
        .lost = statistics_sum(&fs->statistics, FS_LOST),
    };

    struct cold *const cold = fs->store.cold;
    if (cold) {
        const uint64_t memory = counter_read(&cold->memory).used;
        out->mem = cold->budget;
        out->spill_error = cold->spill_error;
        out->compressed = statistics_sum(&cold->statistics, COLD_PACKED);
        out->hot = memory - MIN(memory, out->compressed);
        out->spilled = statistics_sum(&cold->statistics, COLD_SPILLED);
        out->hits = statistics_sum(&cold->statistics, COLD_HITS);
        out->misses = statistics_sum(&cold->statistics, COLD_MISSES);
    }
}

int fs_resize(struct fs *fs, uint64_t size)
{
    if (!limit_is_valid(size))
        return -EINVAL;
    return store_resize(&fs->store, page_above(size)) ? 0 : -EBUSY;
}

void fs_trim(struct fs *fs)
{
    fs_prune_snapshots(fs);
    deferred_drain(&fs->tree.deferred);
    store_trim(&fs->store);
}
