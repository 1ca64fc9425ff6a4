#include "fs/data/evict.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <syslog.h>
#include <time.h>
#include <xxhash.h>

#include "base/thread.h"

#define BATCH 16          /* blocks in one spill write */
#define TICK_NS 100000000 /* between chores, while memory comes and goes */
#define LEVEL 1

struct evictor {
    struct store *store;
    struct cold *cold;
    pthread_t thread;

    pthread_mutex_t lock; /* for the next four lines; only a counter's lock nests in it */
    pthread_cond_t work, room;
    bool called, stopping;
    uint64_t begun, ended; /* passes */
    bool stuck;            /* the last pass found all that is left unevictable */

    ZSTD_CCtx *context;
    char *plain, *packed, *batch;
    bool spill_failing;
    uint64_t heads_low, heads_high; /* COLD_HEADS since memory was last trimmed */
};

static bool claim(void *context, struct multilist_item *item)
{
    (void)context;
    struct block *const block = caa_container_of(item, struct block, item);
    if (!rwlock_try_lock(&block->mover))
        return false;

    uint32_t holds = atomic_load(&block->holds);
    while (holds)
        if (atomic_compare_exchange_weak(&block->holds, &holds, holds + 1))
            return true;
    rwlock_unlock(&block->mover);
    return false;
}

/* Returns a queue's oldest block, off the queue, with a hold and its mover; or NULL. */
static struct block *take(struct cold *cold, enum cold_queue queue)
{
    struct multilist_item *const item = multilist_take(&cold->queues[queue], claim, NULL);
    if (!item)
        return NULL;
    struct block *const block = caa_container_of(item, struct block, item);
    block->queue = QUEUE_NONE;
    return block;
}

static void put(struct evictor *evictor, struct block *block, enum cold_queue queue)
{
    cold_requeue(evictor->cold, block, queue);
    rwlock_unlock(&block->mover);
    block_release(evictor->store, block);
}

/* Context: a pin. Returns the length of its compressed copy in pieces, or 0 if it stays raw. */
static unsigned compress(struct evictor *evictor, const struct block *block, char **pieces)
{
    lockdep_assert(lockdep_holds(&block->lock));
    const unsigned length = layout_bytes(block->written);
    pieces_gather(block->pieces, block->written, evictor->plain);
    const size_t packed = ZSTD_compressCCtx(evictor->context, evictor->packed, length - length / 8,
                                            evictor->plain, length, LEVEL);
    if (ZSTD_isError(packed) || !pieces_alloc(evictor->store, pieces, layout_for((unsigned)packed)))
        return 0;
    pieces_scatter(pieces, layout_for((unsigned)packed), evictor->packed);
    return (unsigned)packed;
}

/* Context: the mover of a hot block. Returns false if it is in use. */
static bool settle(struct evictor *evictor, struct block *block)
{
    rwlock_assert_held(&block->mover);
    struct store *const store = evictor->store;
    if (!rwlock_try_read_lock(&block->lock))
        return false;

    char *pieces[BLOCK_PAGES] = {0};
    const unsigned packed = compress(evictor, block, pieces);
    if (!rwlock_try_upgrade(&block->lock)) {
        rwlock_read_unlock(&block->lock);
        if (packed)
            pieces_free(store, pieces, layout_for(packed));
        return false;
    }
    if (packed) {
        counter_release(&evictor->cold->memory, cold_free_bytes(store, block) - packed);
        memcpy(block->pieces, pieces, sizeof pieces);
        block->packed = packed;
    }
    block->form = packed ? BLOCK_PACKED : BLOCK_RAW;
    block->stamp = ++evictor->cold->clock;
    cold_count(store, packed ? COLD_PACKED : COLD_RAW, cold_stored_length(block));
    rwlock_unlock(&block->lock);
    return true;
}

/* Whether a page of the block was used twice since the last call, which keeps the block hot. */
static bool reprieve(struct block *block)
{
    return atomic_exchange_explicit(&block->again, false, memory_order_relaxed);
}

/* Deals with the coldest hot block. Returns false if there is none. */
static bool settle_one(struct evictor *evictor)
{
    struct cold *const cold = evictor->cold;
    const bool fresh_first = multilist_length(&cold->queues[QUEUE_FRESH]) * 8 >
                             multilist_length(&cold->queues[QUEUE_KEPT]);
    enum cold_queue queue = fresh_first ? QUEUE_FRESH : QUEUE_KEPT;
    struct block *block = take(cold, queue);
    if (!block) {
        queue = fresh_first ? QUEUE_KEPT : QUEUE_FRESH;
        block = take(cold, queue);
    }
    if (!block)
        return false;

    if (reprieve(block))
        queue = QUEUE_KEPT;
    else if (settle(evictor, block))
        queue = QUEUE_SETTLED;
    else
        sched_yield();
    put(evictor, block, queue);
    return true;
}

struct outgoing {
    struct block *block;
    uint64_t offset;
    size_t length;
};

/* Takes the next block to spill, with a place for it, or returns false. */
static bool pick(struct evictor *evictor, struct outgoing *out, int *rc)
{
    struct block *block;
    while ((block = take(evictor->cold, QUEUE_SETTLED))) {
        const unsigned length = cold_stored_length(block);
        if (block->form == BLOCK_RAW && reprieve(block)) {
            cold_count(evictor->store, COLD_RAW, -(int64_t)length);
            block->form = BLOCK_HOT;
            put(evictor, block, QUEUE_KEPT);
        } else if (!length) {
            put(evictor, block, QUEUE_NONE);
        } else if ((*rc = spill_alloc(&evictor->cold->spill, length, &out->offset))) {
            put(evictor, block, QUEUE_SETTLED);
            return false;
        } else {
            out->block = block;
            out->length = length;
            return true;
        }
    }
    return false;
}

static void finish_spill(struct evictor *evictor, const struct outgoing *out, const char *bytes)
{
    struct block *const block = out->block;
    const uint64_t checksum = XXH3_64bits(bytes, out->length);

    rwlock_lock(&block->lock);
    counter_release(&evictor->cold->memory, cold_free_bytes(evictor->store, block));
    block->spilled.offset = out->offset;
    block->spilled.checksum = checksum;
    block->form = BLOCK_SPILLED;
    rwlock_unlock(&block->lock);
    cold_count(evictor->store, COLD_SPILLED, (int64_t)spill_rounded(out->length));
    put(evictor, block, QUEUE_NONE);
}

/* Writes blocks whose places adjoin. If that fails they stay in memory. */
static int spill_run(struct evictor *evictor, const struct outgoing *run, unsigned count)
{
    size_t length = 0;
    for (unsigned i = 0; i < count; i++) {
        const size_t rounded = spill_rounded(run[i].length);
        pieces_gather(run[i].block->pieces, cold_layout(run[i].block), evictor->batch + length);
        memset(evictor->batch + length + run[i].length, 0, rounded - run[i].length);
        length += rounded;
    }

    const int rc = spill_write(&evictor->cold->spill, evictor->batch, length, run->offset);
    for (unsigned i = 0; i < count; i++) {
        if (rc) {
            spill_free(&evictor->cold->spill, run[i].offset, run[i].length);
            put(evictor, run[i].block, QUEUE_SETTLED);
        } else {
            finish_spill(evictor, &run[i], evictor->batch + (run[i].offset - run->offset));
        }
    }
    return rc;
}

/* Returns false if there was nothing to spill. */
static bool spill_some(struct evictor *evictor)
{
    struct outgoing batch[BATCH];
    unsigned count = 0;
    int rc = 0;
    const unsigned most = (unsigned)MIN(BATCH, evictor->cold->budget / BLOCK_BYTES / 8);
    while (count < most && pick(evictor, &batch[count], &rc))
        count++;

    for (unsigned first = 0, next = 1; first < count; first = next++) {
        while (next < count &&
               batch[next].offset == batch[next - 1].offset + spill_rounded(batch[next - 1].length))
            next++;
        const int result = spill_run(evictor, &batch[first], next - first);
        rc = result ? result : rc;
    }
    if (rc && !evictor->spill_failing) {
        errno = -rc;
        syslog(LOG_WARNING, "cannot write to the spill file: %m");
    }
    if (rc)
        evictor->cold->spill_error = rc;
    if (rc || count)
        evictor->spill_failing = rc;
    return count;
}

static uint64_t settled_bytes(const struct cold *cold)
{
    return statistics_sum(&cold->statistics, COLD_RAW) +
           statistics_sum(&cold->statistics, COLD_PACKED);
}

static void tell_waiters(struct evictor *evictor)
{
    MUTEX_GUARD(&evictor->lock);
    pthread_cond_broadcast(&evictor->room);
}

/* Eviction starts above high and ends at low. */
struct marks {
    uint64_t low, high;
};

/*
 * The margins scale with the memory that can be evicted, or a full budget would keep nothing hot.
 */
static struct marks marks_for(const struct cold *cold, bool can_spill)
{
    const uint64_t limit = cold->budget - cold->reserve;
    const uint64_t range = limit - (can_spill ? 0 : MIN(settled_bytes(cold), limit));
    return (struct marks){limit - MAX(range / 8, EVICT_ROOM), limit - MAX(range / 16, EVICT_ROOM)};
}

/* Evicts down to the low mark. Returns true if nothing more can be evicted. Retries a bad disk. */
static bool pass(struct evictor *evictor)
{
    struct cold *const cold = evictor->cold;
    const bool has_spill = cold->spill.fd >= 0;
    bool can_spill = has_spill;
    bool stuck = false;

    const bool due = counter_estimate(&cold->memory) > marks_for(cold, can_spill).high;
    while (due && counter_read(&cold->memory).used > marks_for(cold, can_spill).low) {
        const bool crowded = settled_bytes(cold) > cold->budget / 4;
        if (!(can_spill && crowded) && settle_one(evictor)) {
            /* There may be room now. */
        } else if (can_spill && spill_some(evictor)) {
            can_spill = !evictor->spill_failing;
        } else if (!settle_one(evictor)) {
            stuck = (!has_spill || evictor->spill_failing) &&
                    settled_bytes(cold) + EVICT_ROOM > cold->budget - cold->reserve;
            break;
        }
        tell_waiters(evictor);
        deferred_poll(evictor->store->deferred);
    }
    atomic_store(&cold->alarm, marks_for(cold, has_spill && !evictor->spill_failing).high);
    return stuck;
}

static void chores(struct evictor *evictor)
{
    struct cold *const cold = evictor->cold;
    spill_reclaim(&cold->spill);
    const uint64_t room = spill_room(&cold->spill);
    if (evictor->spill_failing && settled_bytes(cold) < cold->budget / 4)
        evictor->spill_failing = false;
    cold->disk_room = evictor->spill_failing ? 0 : room;

    /* Short pieces come from malloc() and pages from mmap(), so reuse across them needs a trim. */
    const uint64_t heads = statistics_sum(&cold->statistics, COLD_HEADS);
    evictor->heads_low = MIN(evictor->heads_low, heads);
    evictor->heads_high = MAX(evictor->heads_high, heads);
    if (evictor->heads_high - evictor->heads_low > MAX(cold->budget / 16, UINT64_C(4) << 20)) {
        store_trim(evictor->store);
        evictor->heads_low = evictor->heads_high = heads;
    }
}

static void *run(void *argument)
{
    struct evictor *const evictor = argument;
    struct cold *const cold = evictor->cold;
    uint64_t next_chores = 0;

    pthread_mutex_lock(&evictor->lock);
    while (!evictor->stopping) {
        evictor->called = false;
        const uint64_t number = ++evictor->begun;
        pthread_mutex_unlock(&evictor->lock);

        const bool stuck = pass(evictor);
        if (stuck)
            cold->disk_room = 0;
        if (thread_clock() >= next_chores) {
            atomic_store(&cold->changed, false);
            chores(evictor);
            next_chores = thread_clock() + TICK_NS;
        }

        pthread_mutex_lock(&evictor->lock);
        evictor->ended = number;
        evictor->stuck = stuck;
        pthread_cond_broadcast(&evictor->room);
        if (evictor->called || evictor->stopping)
            continue;
        const struct timespec until = thread_timespec(next_chores);
        if (atomic_load(&cold->changed))
            pthread_cond_clockwait(&evictor->work, &evictor->lock, CLOCK_MONOTONIC, &until);
        else
            pthread_cond_wait(&evictor->work, &evictor->lock);
    }
    pthread_mutex_unlock(&evictor->lock);
    return NULL;
}

static void evictor_free(struct evictor *evictor)
{
    ZSTD_freeCCtx(evictor->context);
    free(evictor->plain);
    free(evictor->packed);
    free(evictor->batch);
    evictor->cold->evictor = NULL;
    free(evictor);
}

/* Context: the lock. */
static void call(struct evictor *evictor)
{
    evictor->called = true;
    pthread_cond_signal(&evictor->work);
}

static void evict_wake(struct evictor *evictor)
{
    MUTEX_GUARD(&evictor->lock);
    call(evictor);
}

int evict_start(struct store *store)
{
    struct evictor *const evictor = malloc(sizeof *evictor);
    if (!evictor)
        return -ENOMEM;
    *evictor = (struct evictor){
        .store = store,
        .cold = store->cold,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
        .room = PTHREAD_COND_INITIALIZER,
        .context = ZSTD_createCCtx(),
        .plain = malloc(BLOCK_BYTES),
        .packed = malloc(BLOCK_BYTES),
        .batch = aligned_alloc(SPILL_UNIT, (size_t)BATCH * BLOCK_BYTES),
    };
    store->cold->evictor = evictor;
    store->cold->wake = evict_wake;
    store->cold->disk_room = spill_room(&store->cold->spill);

    const int rc = evictor->context && evictor->plain && evictor->packed && evictor->batch
                       ? thread_start(&evictor->thread, "rcufs-evict", run, evictor)
                       : -ENOMEM;
    if (rc)
        evictor_free(evictor);
    return rc;
}

void evict_stop(struct evictor *evictor)
{
    pthread_mutex_lock(&evictor->lock);
    evictor->stopping = true;
    pthread_cond_signal(&evictor->work);
    pthread_mutex_unlock(&evictor->lock);
    pthread_join(evictor->thread, NULL);
    evictor_free(evictor);
}

static bool has_room(struct cold *cold, bool urgent)
{
    const struct counter_reading memory = counter_read(&cold->memory);
    return memory.used + EVICT_ROOM <= memory.limit + (urgent ? cold->reserve : 0);
}

int evict_await_room(struct evictor *evictor, bool urgent)
{
    /* Only a pass that begins after this call can say that there is no room. */
    MUTEX_GUARD(&evictor->lock);
    for (uint64_t awaited = 0; !has_room(evictor->cold, urgent);) {
        if (awaited && evictor->ended >= awaited && evictor->stuck)
            return -ENOSPC;
        if (evictor->ended >= awaited) {
            awaited = evictor->begun + 1;
            call(evictor);
        }
        pthread_cond_wait(&evictor->room, &evictor->lock);
    }
    return 0;
}
