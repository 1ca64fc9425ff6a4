#include "fs/data/block.h"

#include <errno.h>
#include <string.h>

#include "fs/data/origin.h"

void cold_note_hit(struct cold *cold, struct block *block, unsigned pages)
{
    statistics_add(&cold->statistics, COLD_HITS, 1);
    if (!pages || atomic_load_explicit(&block->again, memory_order_relaxed))
        return;
    if (atomic_fetch_or_explicit(&block->touched, (uint16_t)pages, memory_order_relaxed) & pages)
        atomic_store_explicit(&block->again, true, memory_order_relaxed);
}

void cold_requeue(struct cold *cold, struct block *block, enum cold_queue queue)
{
    if (block->queue != QUEUE_NONE)
        multilist_remove(&cold->queues[block->queue], &block->item);
    block->queue = (uint8_t)queue;
    if (queue != QUEUE_NONE)
        multilist_add(&cold->queues[queue], &block->item);
}

uint64_t cold_free_bytes(struct store *store, struct block *block)
{
    rwlock_assert_held(&block->lock);
    if (block->form == BLOCK_BASE) {
        origin_put(store->origins, block->base.origin);
        return 0;
    }
    const unsigned length = cold_stored_length(block);
    if (block->form == BLOCK_SPILLED) {
        spill_free(&store->cold->spill, block->spilled.offset, length);
        cold_count(store, COLD_SPILLED, -(int64_t)spill_rounded(length));
        return 0;
    }
    pieces_free(store, block->pieces, cold_layout(block));
    if (block->form != BLOCK_HOT)
        cold_count(store, block->form == BLOCK_RAW ? COLD_RAW : COLD_PACKED, -(int64_t)length);
    return length;
}

struct block *block_new(struct store *store)
{
    struct block *const block = pool_alloc(store->pool, sizeof *block);
    if (block)
        *block = (struct block){.owners = 1,
                                .live_owners = 1,
                                .holds = 1,
                                LOCKDEP(.lock.class = LOCK_BLOCK, .mover.class = LOCK_MOVER)};
    return block;
}

int block_new_in_base(struct store *store, struct origin *origin, uint64_t offset, unsigned length,
                      uint64_t overdraft, struct block **out)
{
    if (!counter_charge(&store->space, page_above(length), overdraft))
        return -ENOSPC;
    struct block *const block = *out = block_new(store);
    if (!block) {
        counter_release(&store->space, page_above(length));
        return -ENOMEM;
    }
    block->charged = block_pages(0, length);
    block->written =
        (struct layout){block->charged, (uint16_t)(length < PAGE_BYTES ? length : PAGE_BYTES)};
    block->form = BLOCK_BASE;
    block->enrolled = true; /* it joins a queue when it is thawed */
    block->base.origin = origin_get(origin);
    block->base.offset = offset;
    block->base.length = length;
    return 0;
}

void block_enter_snapshot(struct store *store, struct block *block)
{
    if (atomic_fetch_sub(&block->live_owners, 1) == 1)
        store->snapshot_space += (int64_t)block_space(block);
}

void block_leave_snapshot(struct store *store, struct block *block)
{
    if (!atomic_fetch_add(&block->live_owners, 1))
        store->snapshot_space -= (int64_t)block_space(block);
}

void block_own(struct store *store, struct block *block)
{
    atomic_fetch_add(&block->owners, 1);
    block_leave_snapshot(store, block);
}

/* Nobody can share a block during its sole owner's call, so that case skips snapshot_space. */
void block_disown(struct store *store, struct block *block)
{
    const bool shared = block_is_shared(block);
    if (shared)
        block_enter_snapshot(store, block);
    if (atomic_fetch_sub(&block->owners, 1) > 1)
        return;
    if (shared) /* the other owners have gone since */
        block_leave_snapshot(store, block);
    counter_release(&store->space, block_space(block));
    block_release(store, block);
}

void block_release(struct store *store, struct block *block)
{
    if (atomic_fetch_sub(&block->holds, 1) > 1)
        return;

    /*
     * The lock is never released, so a lock-free reader that still finds the block cannot pin it.
     */
    rwlock_lock(&block->lock);
    if (store->cold)
        cold_requeue(store->cold, block, QUEUE_NONE);
    cold_uncharge(store, cold_free_bytes(store, block));
    LOCKDEP(lockdep_remove(&block->lock));
    deferred_free(store->deferred, &block->retired, sizeof *block);
}

static int await_thaw(struct block *block, struct progress *progress)
{
    atomic_fetch_add(&block->holds, 1);
    progress->cold = block;
    progress->on_base = block->form == BLOCK_BASE;
    return -EWOULDWAIT;
}

int block_pin(struct block *block, struct progress *progress)
{
    lockdep_assert(!progress || lockdep_innermost() >= LOCK_FILE);
    if (progress)
        rwlock_read_lock(&block->lock);
    else if (!rwlock_try_read_lock(&block->lock))
        return -EWOULDWAIT;
    if (block_is_readable(block))
        return 0;
    rwlock_read_unlock(&block->lock);
    return progress ? await_thaw(block, progress) : -EWOULDWAIT;
}

static int lock_hot(struct block *block, struct progress *progress)
{
    rwlock_lock(&block->lock);
    if (block->form == BLOCK_HOT)
        return 0;
    rwlock_unlock(&block->lock);
    return await_thaw(block, progress);
}

/* Charges space and the budget, and allocates: all three, or none. */
static int acquire(struct store *store, char **pieces, struct layout layout, uint64_t space,
                   uint64_t overdraft, const struct progress *progress)
{
    if (!counter_charge(&store->space, space, overdraft))
        return -ENOSPC;

    int rc = 0;
    if (!cold_charge(store, layout_bytes(layout), progress->urgent)) {
        rc = -EWOULDWAIT;
    } else if (!pieces_alloc(store, pieces, layout)) {
        cold_uncharge(store, layout_bytes(layout));
        rc = -ENOMEM;
    }
    if (rc)
        counter_release(&store->space, space);
    return rc;
}

static void relinquish(struct store *store, char *const *pieces, struct layout layout)
{
    pieces_free(store, pieces, layout);
    cold_uncharge(store, layout_bytes(layout));
}

int block_copy(struct store *store, struct block *block, uint64_t overdraft,
               struct progress *progress, struct block **out)
{
    int rc = block_pin(block, progress);
    if (rc)
        return rc;

    struct block *const copy = block_new(store);
    rc = copy
             ? acquire(store, copy->pieces, block->written, block_space(block), overdraft, progress)
             : -ENOMEM;
    if (!rc) {
        copy->written = block->written;
        copy->charged = block->charged;
        for (unsigned page = 0; page < BLOCK_PAGES; page++)
            if (piece_size(copy->written, page))
                memcpy(copy->pieces[page], block->pieces[page], piece_size(copy->written, page));
    }
    rwlock_read_unlock(&block->lock);

    if (rc) {
        pool_free(store->pool, copy, sizeof *copy);
        return rc;
    }
    cold_enrol(store, copy);
    *out = copy;
    return 0;
}

/* Doubling keeps a run of small appends from copying the head every time. */
static uint16_t head_for(unsigned had, unsigned end)
{
    const unsigned size = end > 2 * had ? (end + 15) & ~15U : 2 * had;
    return (uint16_t)(size > PAGE_BYTES * 3 / 4 ? PAGE_BYTES : size);
}

/* Zeroes the parts of a new piece, which stands at base, that lie outside [start, end). */
static void zero_around(char *piece, unsigned base, unsigned size, unsigned start, unsigned end)
{
    if (start > base)
        memset(piece, 0, start - base);
    if (end < base + size)
        memset(piece + (end - base), 0, base + size - end);
}

/* Context: the lock. Gives [start, end) memory; only that range may be left uninitialised. */
static int make_room(struct store *store, struct block *block, unsigned start, unsigned end,
                     uint64_t overdraft, const struct progress *progress)
{
    rwlock_assert_held(&block->lock);
    const uint16_t wanted = block_pages(start, end);
    const unsigned had = piece_size(block->written, 0);
    struct layout fresh = {(uint16_t)(wanted & ~block->written.mask), 0};
    if (wanted & 1 && had < PAGE_BYTES && had < end) {
        fresh.mask |= 1;
        fresh.head = head_for(had, end);
    }
    if (!fresh.mask)
        return 0;

    char *const old_head = block->pieces[0];
    const uint64_t space = (uint64_t)mask_count(wanted & ~(unsigned)block->charged) * PAGE_BYTES;
    const int rc = acquire(store, block->pieces, fresh, space, overdraft, progress);
    if (rc)
        return rc;

    for (unsigned left = fresh.mask; left; left &= left - 1) {
        const unsigned page = (unsigned)__builtin_ctz(left);
        zero_around(block->pieces[page], page * PAGE_BYTES, piece_size(fresh, page), start, end);
    }
    if (fresh.mask & 1) {
        if (had) {
            memcpy(block->pieces[0], old_head, had);
            relinquish(store, &old_head, (struct layout){1, (uint16_t)had});
        }
        block->written.head = fresh.head;
    }
    block->written.mask |= wanted;
    block->charged |= wanted;
    return 0;
}

int block_write(struct store *store, struct block *block, unsigned start, const char *bytes,
                unsigned length, uint64_t overdraft, struct progress *progress)
{
    int rc = lock_hot(block, progress);
    if (rc)
        return rc;

    const unsigned end = start + length;
    const uint16_t before = block->written.mask;
    rc = make_room(store, block, start, end, overdraft, progress);
    if (!rc) {
        cold_touch(store, block, start, end, before);
        for (unsigned at = start; at < end;) {
            char *const to = block->pieces[at / PAGE_BYTES] + at % PAGE_BYTES;
            unsigned stop = (at / PAGE_BYTES + 1) * PAGE_BYTES;
            while (stop < end && block->pieces[stop / PAGE_BYTES] == to + (stop - at))
                stop += PAGE_BYTES;
            stop = stop < end ? stop : end;
            memcpy(to, bytes + (at - start), stop - at);
            at = stop;
        }
    }
    rwlock_unlock(&block->lock);
    if (!rc)
        cold_enrol(store, block);
    return rc;
}

/* The block is hot. */
static void erase_written(struct store *store, struct block *block, unsigned start, unsigned end)
{
    rwlock_assert_held(&block->lock);
    const struct layout gone = {block_pages_inside(start, end) & block->written.mask,
                                block->written.head};
    relinquish(store, block->pieces, gone);
    block->written.mask &= (uint16_t)~gone.mask;

    for (unsigned left = block_pages(start, end) & block->written.mask; left; left &= left - 1) {
        const unsigned page = (unsigned)__builtin_ctz(left);
        const unsigned base = page * PAGE_BYTES;
        const unsigned size = piece_size(block->written, page);
        const unsigned from = start > base ? start - base : 0;
        const unsigned to = end - base < size ? end - base : size;
        if (from < to)
            memset(block->pieces[page] + from, 0, to - from);
    }
}

int block_erase(struct store *store, struct block *block, unsigned start, unsigned end,
                bool keep_reserved, struct progress *progress)
{
    if (block_pages(start, end) & block->written.mask) {
        const int rc = lock_hot(block, progress);
        if (rc)
            return rc;
        erase_written(store, block, start, end);
        rwlock_unlock(&block->lock);
    }
    if (!keep_reserved) {
        const uint64_t before = block_space(block);
        block->charged &= (uint16_t)~block_pages_inside(start, end);
        counter_release(&store->space, before - block_space(block));
    }
    return 0;
}
