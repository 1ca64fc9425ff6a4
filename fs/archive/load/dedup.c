#include "fs/archive/load/dedup.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/map.h"
#include "base/thread.h"
#include "fs/archive/bounds.h"
#include "fs/core/file.h"
#include "fs/core/inode_impl.h"

/* A block of a file. */
struct origin {
    struct inode *inode; /* held */
    uint64_t number;
};

struct dedup {
    struct fs *fs;
    uint64_t seed;            /* so that no archive can be made of colliding hashes */
    uint64_t index_overdraft; /* how far bound_index() exceeds the mount's own bound */
    struct array origins;     /* struct origin, for each block that was stored */
    struct map by_hash;       /* a block's hash -> its position in origins, plus 1 */

    /* The block that is being gathered. Its inode is NULL if there is none. */
    struct origin open;
    uint16_t pages; /* a bit for each page that holds data */
    unsigned end;   /* of the bytes so far; the gaps before it are zeroed */
    char bytes[BLOCK_BYTES];
    char earlier[BLOCK_BYTES];
};

struct dedup *dedup_new(struct fs *fs)
{
    struct dedup *const dedup = calloc(1, sizeof *dedup);
    if (!dedup)
        return NULL;
    const uint64_t bound = bound_index(counter_read(&fs->store.space).limit);
    dedup->fs = fs;
    dedup->seed = thread_clock() ^ (uintptr_t)dedup;
    dedup->index_overdraft = bound - MIN(bound, counter_read(&fs->store.index).limit);
    return dedup;
}

/* Whether a write that mem= has no room for may draw on its reserve, and still keep to size=. */
static bool may_overdraw(struct store *store, size_t length)
{
    const struct counter_reading memory = counter_read(&store->cold->memory);
    const struct counter_reading space = counter_read(&store->space);
    return store->cold->spill.fd < 0 &&
           memory.used <= bound_memory(memory.limit, store->cold->reserve) &&
           space.used + page_above(length) <= space.limit;
}

/* Writes within one block. */
static int write_plainly(struct fs *fs, struct inode *inode, const char *bytes, size_t length,
                         uint64_t offset)
{
    struct progress progress = {0};
    for (;;) {
        const unsigned pass = fs_enter(fs);
        int rc = file_write(fs, inode, bytes, length, offset, &progress);
        fs_leave(fs, pass);
        if (rc != -EWOULDWAIT)
            return rc;
        rc = file_wait(fs, &progress);
        if (rc == -ENOSPC && !progress.urgent && may_overdraw(&fs->store, length))
            progress.urgent = true;
        else if (rc)
            return rc;
    }
}

/* Writes each run of the open block's pages. */
static int write_open(struct dedup *dedup)
{
    const uint64_t base = dedup->open.number * BLOCK_BYTES;
    const unsigned pages = dedup->pages;
    unsigned page = 0;
    int rc = 0;

    /* Under mem=, trim the zeros off the first page: it may have been that short when saved. */
    if (dedup->fs->store.cold && pages & 1) {
        unsigned length = MIN(dedup->end, PAGE_BYTES);
        while (length > 1 && !dedup->bytes[length - 1])
            length--;
        rc = write_plainly(dedup->fs, dedup->open.inode, dedup->bytes, length, base);
        page = 1;
    }
    while (!rc && pages >> page) {
        page += (unsigned)__builtin_ctz(pages >> page);
        const unsigned start = page * PAGE_BYTES;
        page += (unsigned)__builtin_ctz(~(pages >> page));
        rc = write_plainly(dedup->fs, dedup->open.inode, dedup->bytes + start,
                           MIN(page * PAGE_BYTES, dedup->end) - start, base + start);
    }
    return rc;
}

/* Returns origin's block if it has the open block's pages and its first length bytes. */
static struct block *find_equal(struct dedup *dedup, const struct origin *origin, size_t length)
{
    const ssize_t got =
        file_read(dedup->fs, origin->inode, dedup->earlier, length, origin->number * BLOCK_BYTES);
    if (got < 0)
        return NULL;
    memset(dedup->earlier + got, 0, length - (size_t)got);

    rwlock_lock(&origin->inode->node.lock);
    struct block *const block = index_find(&origin->inode->data.index, origin->number);
    const bool same_pages = block && block->charged == dedup->pages;
    rwlock_unlock(&origin->inode->node.lock);
    return same_pages && !memcmp(dedup->earlier, dedup->bytes, length) ? block : NULL;
}

/*
 * Makes the file reach the open block's end, and shares equal as that block unless equal is NULL.
 * file_copy() will not do: it shares a short block only between files that end at the same byte.
 */
static int attach(struct dedup *dedup, struct block *equal)
{
    struct fs *const fs = dedup->fs;
    struct inode *const inode = dedup->open.inode;
    struct node_attr attr;
    const unsigned pass = fs_enter(fs);
    inode_lock(inode, &attr);
    const int rc = equal ? index_set(&fs->store, &inode->data.index, dedup->open.number, equal,
                                     dedup->index_overdraft)
                         : 0;
    if (!rc) {
        if (equal) {
            block_own(&fs->store, equal);
            inode->data.space += block_space(equal);
        }
        data_extend(&inode->data, dedup->open.number * BLOCK_BYTES + dedup->end);
        inode_commit(fs, inode, &attr, STAMP_MTIME);
    }
    inode_unlock(inode);
    fs_leave(fs, pass);
    return rc;
}

static int store_open(struct dedup *dedup)
{
    /* Whole pages are compared, since a block reads as zeros past the end of its file. */
    const size_t length = (size_t)page_above(dedup->end);
    memset(dedup->bytes + dedup->end, 0, length - dedup->end);
    const uint64_t hash = XXH3_64bits_withSeed(dedup->bytes, length, dedup->seed + dedup->pages);
    struct map_slot *const slot = map_at(&dedup->by_hash, hash | 1);
    if (!slot)
        return -ENOMEM;

    if (slot->number) {
        const struct origin *const origins = dedup->origins.items;
        struct block *const equal = find_equal(dedup, &origins[slot->number - 1], length);
        if (equal && !attach(dedup, equal))
            return 0;
    }
    int rc = write_open(dedup);
    if (!rc && dedup->open.inode->data.size < dedup->open.number * BLOCK_BYTES + dedup->end)
        rc = attach(dedup, NULL);
    if (rc || slot->number)
        return rc;

    if (array_push(&dedup->origins, &dedup->open, sizeof dedup->open))
        return -ENOMEM;
    inode_get(dedup->open.inode);
    slot->number = dedup->origins.count;
    return 0;
}

int dedup_flush(struct dedup *dedup)
{
    if (!dedup->open.inode)
        return 0;
    const int rc = store_open(dedup);
    inode_put(dedup->fs, dedup->open.inode);
    dedup->open.inode = NULL;
    return rc;
}

/* Takes bytes that lie within one block. */
static int gather(struct dedup *dedup, struct inode *inode, const char *bytes, unsigned length,
                  uint64_t offset)
{
    const uint64_t number = offset / BLOCK_BYTES;
    const unsigned start = offset % BLOCK_BYTES;
    if (dedup->open.inode != inode || dedup->open.number != number || start < dedup->end) {
        const int rc = dedup_flush(dedup);
        if (rc)
            return rc;
        /* Only a block past the end of the file is sure to have no earlier bytes. */
        if (inode->data.size > number * BLOCK_BYTES)
            return write_plainly(dedup->fs, inode, bytes, length, offset);
        inode_get(inode);
        dedup->open = (struct origin){inode, number};
        dedup->pages = 0;
        dedup->end = 0;
    }
    memset(dedup->bytes + dedup->end, 0, start - dedup->end);
    memcpy(dedup->bytes + start, bytes, length);
    dedup->end = start + length;
    dedup->pages |= block_pages(start, dedup->end);
    return dedup->end == BLOCK_BYTES ? dedup_flush(dedup) : 0;
}

int dedup_write(struct dedup *dedup, struct inode *inode, const char *bytes, size_t length,
                uint64_t offset)
{
    int rc = offset > DATA_SIZE_MAX || length > DATA_SIZE_MAX - offset ? -EFBIG : 0;
    for (size_t done = 0, count; !rc && done < length; done += count) {
        count = MIN(length - done, BLOCK_BYTES - (size_t)((offset + done) % BLOCK_BYTES));
        rc = gather(dedup, inode, bytes + done, (unsigned)count, offset + done);
    }
    return rc;
}

void dedup_forget(struct dedup *dedup)
{
    const struct origin *const origins = dedup->origins.items;
    for (size_t i = 0; i < dedup->origins.count; i++)
        inode_put(dedup->fs, origins[i].inode);
    array_free(&dedup->origins);
    map_free(&dedup->by_hash);
}

uint64_t dedup_longest_file(uint64_t size)
{
    /* An index takes at least a pointer for each block. */
    const uint64_t blocks = bound_index(size) / sizeof(void *);
    return size + MIN(blocks, DATA_SIZE_MAX / BLOCK_BYTES) * BLOCK_BYTES;
}

void dedup_free(struct dedup *dedup)
{
    if (!dedup)
        return;
    if (dedup->open.inode)
        inode_put(dedup->fs, dedup->open.inode);
    dedup_forget(dedup);
    free(dedup);
}
