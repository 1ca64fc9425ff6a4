#include "fs/core/check.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

#include "base/map.h"
#include "fs/core/inode_impl.h"

struct recount {
    struct fs *fs;
    struct error *error;
    struct map names;     /* inode -> entries that name it */
    struct map owners;    /* block -> index slots that hold it */
    struct map live;      /* block -> those of them that are not a snapshot's */
    struct map snapshots; /* directory -> those taken of it */
    uint64_t inodes, space, index, orphans, live_space;
    int rc;
};

static void expect(struct recount *recount, uint64_t ino, const char *what, uint64_t kept,
                   uint64_t counted)
{
    if (kept != counted && !recount->rc)
        recount->rc =
            error_set(recount->error, -EUCLEAN,
                      "inode %" PRIu64 ": %s is %" PRIu64 ", but a recount gives %" PRIu64, ino,
                      what, kept, counted);
}

/* Adds to a count and returns the sum. */
static uint64_t count(struct recount *recount, struct map *map, const void *object, uint64_t more)
{
    struct map_slot *const slot = map_at(map, (uintptr_t)object);
    if (!slot && !recount->rc)
        recount->rc = error_system(recount->error, -ENOMEM, "cannot check the filesystem");
    return slot ? slot->number += more : 0;
}

static void count_entries(struct recount *recount, const struct node *dir,
                          const struct node_attr *attr)
{
    uint64_t entries = 0;
    uint64_t links = 2;
    const struct dentry *entry;
    for (uint32_t row = 0; (entry = dcache_each(dir, &row)); entries++) {
        const struct node *const child = dentry_node(entry);
        count(recount, &recount->names, child, 1);
        expect(recount, child->ino, "whether a lookup finds its entry",
               dcache_find(&recount->fs->tree, dir, dentry_name(entry)) == entry, 1);
        expect(recount, child->ino, "whether its entry is being renamed", entry->seq & 1, 0);
        if (child->kind == NODE_DIRECTORY) {
            links++;
            expect(recount, child->ino, "whether its parent names it", child->parent == dir, 1);
        }
    }
    expect(recount, dir->ino, "the number of entries", dcache_count(dir),
           inode_of(dir)->orphan ? 0 : entries);
    expect(recount, dir->ino, "the size", attr->size, (entries + 2) * DIRECTORY_ENTRY_SIZE);
    expect(recount, dir->ino, "the link count", attr->nlink, inode_of(dir)->orphan ? 0 : links);
}

static void count_blocks(struct recount *recount, const struct inode *inode)
{
    const uint64_t ino = inode->node.ino;
    uint64_t space = 0;
    const struct block *block;
    for (uint64_t number = 0; (block = index_next(&inode->data.index, &number)); number++) {
        space += block_space(block);
        if (count(recount, &recount->owners, block, 1) == 1)
            recount->space += block_space(block);
        if (!inode->data.in_snapshot && count(recount, &recount->live, block, 1) == 1)
            recount->live_space += block_space(block);
        expect(recount, ino, "the set of uncharged pages",
               block->written.mask & ~(unsigned)block->charged, 0);
    }
    expect(recount, ino, "the space", inode->data.space, space);
    expect(recount, ino, "the first written page past the end",
           data_next_written(&inode->data, page_above(inode->data.size), UINT64_MAX), UINT64_MAX);
    recount->index += index_bytes(&inode->data.index);
}

static bool count_inode(void *context, struct multilist_item *item)
{
    struct recount *const recount = context;
    const struct inode *const inode = inode_of_item(item);
    const struct node *const node = &inode->node;
    const struct node_attr attr = inode_attr(inode);

    if (S_ISDIR(attr.mode))
        count_entries(recount, node, &attr);
    if (S_ISREG(attr.mode))
        expect(recount, node->ino, "the size", attr.size, inode->data.size);
    count_blocks(recount, inode);
    const uint64_t metadata = inode_own_space(inode) + xattrs_space(inode->xattrs);
    recount->space += metadata;
    recount->live_space += inode->data.in_snapshot ? 0 : metadata;
    recount->orphans += inode->orphan;
    return recount->rc;
}

static bool compare_inode(void *context, struct multilist_item *item)
{
    struct recount *const recount = context;
    const struct inode *const inode = inode_of_item(item);
    const struct node *const node = &inode->node;
    const bool root = inode_is_dir(inode) && node->parent == node;
    const uint64_t names = count(recount, &recount->names, node, 0) + root;

    expect(recount, node->ino, "the reference count", node->refs,
           names + inode->lookups + map_number(&recount->snapshots, (uintptr_t)inode));
    expect(recount, node->ino, "whether it is an orphan", inode->orphan, !names);
    expect(recount, node->ino, "the number of names",
           inode_is_dir(inode) ? !inode->orphan : inode_attr(inode).nlink, names);
    recount->inodes += MAX(names, 1);

    const struct block *block;
    for (uint64_t number = 0; (block = index_next(&inode->data.index, &number)); number++)
        expect(recount, node->ino, "a block's number of owners", block->owners,
               count(recount, &recount->owners, block, 0));
    return recount->rc;
}

int check_fs(struct fs *fs, struct error *error)
{
    struct recount recount = {.fs = fs, .error = error};
    for (const struct snapshot *snapshot = fs->snapshots; snapshot; snapshot = snapshot->next)
        count(&recount, &recount.snapshots, snapshot->dir, 1);
    if (!multilist_find(&fs->all, count_inode, &recount))
        multilist_find(&fs->all, compare_inode, &recount);

    const uint64_t orphans = statistics_sum(&fs->statistics, FS_ORPHANS_MADE) -
                             statistics_sum(&fs->statistics, FS_ORPHANS_GONE);
    expect(&recount, FS_ROOT_INO, "the total of inodes", counter_read(&fs->inodes).used,
           recount.inodes);
    expect(&recount, FS_ROOT_INO, "the total of space", counter_read(&fs->store.space).used,
           recount.space);
    expect(&recount, FS_ROOT_INO, "the space that snapshots alone hold",
           (uint64_t)fs->store.snapshot_space, recount.space - recount.live_space);
    expect(&recount, FS_ROOT_INO, "the total of indexes", counter_read(&fs->store.index).used,
           recount.index);
    expect(&recount, FS_ROOT_INO, "the total of orphans", orphans, recount.orphans);
    map_free(&recount.names);
    map_free(&recount.owners);
    map_free(&recount.live);
    map_free(&recount.snapshots);
    return recount.rc;
}
