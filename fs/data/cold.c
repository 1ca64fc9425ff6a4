#include "fs/data/cold.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <syslog.h>
#include <xxhash.h>

#include "fs/data/evict.h"
#include "fs/data/origin.h"

int cold_start(struct store *store, uint64_t budget, int spill_fd)
{
    struct cold *const cold = aligned_alloc(CPU_LINE, sizeof *cold);
    if (!cold)
        return -ENOMEM;
    *cold = (struct cold){.budget = budget};
    cold->reserve = MIN(MAX(budget / 32, EVICT_ROOM), UINT64_C(64) << 20);
    store->cold = cold;

    int rc = spill_open(&cold->spill, spill_fd);
    if (!rc)
        rc = counter_init(&cold->memory, budget - cold->reserve, MIN(budget / 1024, 256U << 10));
    if (!rc)
        rc = statistics_init(&cold->statistics);
    for (unsigned queue = QUEUE_FRESH; queue < QUEUES && !rc; queue++)
        rc = multilist_init(&cold->queues[queue]);
    for (unsigned i = 0; i < COLD_DECOMPRESSORS && !rc; i++) {
        struct decompressor *const decompressor = &cold->decompressors[i];
        rwlock_set_class(&decompressor->lock, LOCK_DECOMPRESSOR);
        decompressor->context = ZSTD_createDCtx();
        decompressor->stored = aligned_alloc(SPILL_UNIT, BLOCK_BYTES);
        decompressor->plain = malloc(BLOCK_BYTES);
        rc = decompressor->context && decompressor->stored && decompressor->plain ? 0 : -ENOMEM;
    }
    return rc ? rc : evict_start(store);
}

uint64_t cold_stop(struct store *store)
{
    struct cold *const cold = store->cold;
    bool leaked = false;
    if (cold->evictor) {
        evict_stop(cold->evictor);
        leaked =
            counter_read(&cold->memory).used || statistics_sum(&cold->statistics, COLD_SPILLED);
    }
    for (unsigned i = 0; i < COLD_DECOMPRESSORS; i++) {
        ZSTD_freeDCtx(cold->decompressors[i].context);
        free(cold->decompressors[i].stored);
        free(cold->decompressors[i].plain);
    }
    for (unsigned queue = QUEUE_FRESH; queue < QUEUES; queue++)
        multilist_destroy(&cold->queues[queue]);
    statistics_destroy(&cold->statistics);
    counter_destroy(&cold->memory);
    spill_close(&cold->spill);
    free(cold);
    store->cold = NULL;
    return leaked;
}

static struct decompressor *decompressor_take(struct cold *cold)
{
    for (unsigned i = 0; i < COLD_DECOMPRESSORS; i++)
        if (rwlock_try_lock(&cold->decompressors[i].lock))
            return &cold->decompressors[i];
    struct decompressor *const decompressor = &cold->decompressors[cpu_slot(COLD_DECOMPRESSORS)];
    rwlock_lock(&decompressor->lock);
    return decompressor;
}

/* Context: the mover of a packed or spilled block. Returns its pieces end to end, or NULL. */
static const char *decode(struct cold *cold, struct decompressor *decompressor,
                          const struct block *block)
{
    rwlock_assert_held(&block->mover);
    const unsigned length = cold_stored_length(block);
    statistics_add(&cold->statistics, COLD_MISSES, 1);

    if (block->form == BLOCK_PACKED) {
        pieces_gather(block->pieces, cold_layout(block), decompressor->stored);
    } else if (spill_read(&cold->spill, decompressor->stored, spill_rounded(length),
                          block->spilled.offset) ||
               XXH3_64bits(decompressor->stored, length) != block->spilled.checksum) {
        syslog(LOG_ERR, "the spill file is damaged or unreadable at offset %ju",
               (uintmax_t)block->spilled.offset);
        return NULL;
    }
    if (!block->packed)
        return decompressor->stored;

    const size_t plain = ZSTD_decompressDCtx(decompressor->context, decompressor->plain,
                                             BLOCK_BYTES, decompressor->stored, length);
    return plain == layout_bytes(block->written) ? decompressor->plain : NULL;
}

/* The budget that a packed or spilled block needs, beyond what it has, to be hot. */
static uint64_t thaw_cost(const struct block *block)
{
    return layout_bytes(block->written) - (block->form == BLOCK_PACKED ? block->packed : 0);
}

static int install(struct store *store, struct block *block, const char *plain,
                   enum cold_queue queue)
{
    rwlock_assert_held(&block->mover);
    char *pieces[BLOCK_PAGES] = {0};
    if (!plain || !pieces_alloc(store, pieces, block->written)) {
        cold_uncharge(store, thaw_cost(block));
        return plain ? -ENOMEM : -EIO;
    }
    pieces_scatter(pieces, block->written, plain);

    rwlock_lock(&block->lock);
    (void)cold_free_bytes(store, block);
    memcpy(block->pieces, pieces, sizeof pieces);
    block->packed = 0;
    /* Set form before thaws: a reader that then finds the block cold has read the old count. */
    block->form = BLOCK_HOT;
    block->thaws++;
    rwlock_unlock(&block->lock);
    if (store->cold)
        cold_requeue(store->cold, block, queue);
    return 0;
}

/* Context: its mover. Notes a miss on pages, and returns whether they were used lately. */
static bool note_miss(struct cold *cold, struct block *block, unsigned pages)
{
    rwlock_assert_held(&block->mover);
    const uint32_t now = ++cold->clock;
    const unsigned before = now - block->stamp < cold->budget / BLOCK_BYTES ? block->touched : 0U;
    block->stamp = now;
    block->touched = (uint16_t)(before | pages);
    return before & pages;
}

/* Context: the mover of a block that is in the base. Gives [start, end), zeros included. */
static int read_base(struct store *store, const struct block *block, unsigned start, unsigned end,
                     char *out, enum origin_use use)
{
    rwlock_assert_held(&block->mover);
    const unsigned length = MIN(end, MAX(start, block->base.length)) - start;
    memset(out + length, 0, end - start - length);
    return origin_read(store->origins, block->base.origin, out, length, block->base.offset + start,
                       use);
}

/* Context: as read_base(), and thaw_cost() is charged. */
static int fetch(struct store *store, struct block *block)
{
    const unsigned length = layout_bytes(block->written);
    char *const plain = malloc(length);
    int rc = plain ? read_base(store, block, 0, length, plain, ORIGIN_MODIFY) : -ENOMEM;
    if (rc)
        cold_uncharge(store, thaw_cost(block));
    else
        rc = install(store, block, plain, QUEUE_FRESH);
    free(plain);
    return rc;
}

/* Returns -EWOULDWAIT if the budget has no room. */
static int thaw(struct store *store, struct block *block, bool urgent)
{
    struct cold *const cold = store->cold;
    int rc = 0;

    rwlock_lock(&block->mover);
    if (block->form == BLOCK_RAW) {
        /* A raw block has no writers, and readers treat raw and hot alike, so no lock is needed. */
        cold_count(store, COLD_RAW, -(int64_t)layout_bytes(block->written));
        block->form = BLOCK_HOT;
        cold_requeue(cold, block, QUEUE_FRESH);
    } else if (block->form != BLOCK_HOT && !cold_charge(store, thaw_cost(block), urgent)) {
        rc = -EWOULDWAIT;
    } else if (block->form == BLOCK_BASE) {
        rc = fetch(store, block);
    } else if (block->form != BLOCK_HOT) {
        struct decompressor *const decompressor = decompressor_take(cold);
        (void)note_miss(cold, block, 0);
        rc = install(store, block, decode(cold, decompressor, block), QUEUE_FRESH);
        rwlock_unlock(&decompressor->lock);
    }
    rwlock_unlock(&block->mover);
    return rc;
}

int cold_wait(struct store *store, struct progress *progress)
{
    lockdep_assert_outside(LOCK_RENAME);
    struct block *const block = progress->cold;
    if (!block)
        return evict_await_room(store->cold->evictor, progress->urgent);

    progress->cold = NULL;
    progress->on_base = false;
    int rc;
    while ((rc = thaw(store, block, progress->urgent)) == -EWOULDWAIT &&
           !(rc = evict_await_room(store->cold->evictor, progress->urgent)))
        continue;
    block_release(store, block);
    return rc;
}

static void copy_out(const char *plain, struct layout layout, unsigned start, unsigned end,
                     char *out)
{
    memset(out, 0, end - start);
    for (unsigned page = 0; page < BLOCK_PAGES; page++) {
        const unsigned base = page * PAGE_BYTES;
        const unsigned from = MAX(start, base);
        const unsigned to = MIN(end, base + piece_size(layout, page));
        if (from < to)
            memcpy(out + (from - start), plain + (from - base), to - from);
        plain += piece_size(layout, page);
    }
}

/* Context: the mover of a packed or spilled block. */
static int read_cold(struct store *store, struct block *block, unsigned start, unsigned end,
                     char *out)
{
    struct cold *const cold = store->cold;
    struct decompressor *const decompressor = decompressor_take(cold);
    const char *const plain = decode(cold, decompressor, block);
    if (plain) {
        copy_out(plain, block->written, start, end, out);

        /* A block that is read whole and only once is probably part of a scan, and stays cold. */
        const bool again = note_miss(cold, block, cold_pages_begun(start, end));
        const bool partly = block->written.mask & ~block_pages(start, end);
        if ((again || partly) &&
            cold_charge_budget(cold, thaw_cost(block), again ? cold->reserve / 2 : 0))
            (void)install(store, block, plain, again ? QUEUE_KEPT : QUEUE_FRESH);
    }
    rwlock_unlock(&decompressor->lock);
    return plain ? 0 : -EIO;
}

int cold_read(struct store *store, struct block *block, uint32_t thaws, unsigned start,
              unsigned end, char *out)
{
    lockdep_assert_outside(LOCK_RENAME);
    rwlock_lock(&block->mover);
    int rc = -EWOULDWAIT;
    if (block->form == BLOCK_BASE)
        rc = read_base(store, block, start, end, out, ORIGIN_READ);
    else if (block->thaws == thaws && !block_is_readable(block))
        rc = read_cold(store, block, start, end, out);
    rwlock_unlock(&block->mover);
    block_release(store, block);
    return rc;
}

uint64_t cold_room(struct cold *cold, bool exact)
{
    const uint64_t limit = cold->budget - cold->reserve;
    const uint64_t taken =
        (exact ? counter_read(&cold->memory).used : counter_estimate(&cold->memory)) + EVICT_ROOM;
    return (limit > taken ? limit - taken : 0) + cold->disk_room;
}
