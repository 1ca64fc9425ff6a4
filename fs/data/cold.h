/*
 * The memory budget: cold blocks are compressed, and the coldest spilled.
 *
 * A new block joins the fresh queue. One whose pages are used a second time moves to the kept
 * queue when the evictor reaches it; the others are compressed and join the settled queue, from
 * which they are spilled. A scan uses each page once, so it only ever displaces fresh blocks.
 *
 * cold.c accounts and thaws; evict.c is the thread that freezes. Without a budget store->cold is
 * NULL, and the inline functions here cost one test.
 */
#pragma once

#include <pthread.h>
#include <zstd.h>

#include "base/statistics.h"
#include "fs/data/block.h"
#include "fs/data/spill.h"

enum cold_queue {
    QUEUE_NONE,
    QUEUE_FRESH,
    QUEUE_KEPT,
    QUEUE_SETTLED, /* raw and packed blocks */
    QUEUES,
};

enum cold_column {
    COLD_HITS,
    COLD_MISSES,
    COLD_RAW, /* bytes in each form */
    COLD_PACKED,
    COLD_SPILLED,
    COLD_HEADS, /* bytes of short pieces, which come from malloc() */
};

/* What one thread needs to thaw a block. There are a few, made in advance. */
struct decompressor {
    struct rwlock lock;
    ZSTD_DCtx *context;
    char *stored, *plain; /* BLOCK_BYTES each */
};

#define COLD_DECOMPRESSORS 4

struct evictor;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): clock has a line of its own
struct cold {
    struct counter memory; /* its limit is the budget less the reserve */
    uint64_t budget, reserve;
    struct multilist queues[QUEUES];
    struct statistics statistics;
    struct spill spill;
    struct decompressor decompressors[COLD_DECOMPRESSORS];
    struct evictor *evictor;

    _Atomic uint64_t alarm;     /* use above this calls the evictor; UINT64_MAX once it is called */
    atomic_bool stirred;        /* memory came or went since the evictor last looked */
    _Atomic uint64_t disk_room; /* as last seen; 0 while writing fails */
    atomic_int spill_error;     /* of the latest write that failed, or 0 */
    alignas(CPU_LINE) _Atomic uint32_t clock; /* counts evictions and misses */
};

int cold_start(struct store *store, uint64_t budget, int spill_fd);
/* Context: every block is disowned. Returns 1 if memory is still charged. */
uint64_t cold_stop(struct store *store);

bool cold_charge_budget(struct cold *cold, uint64_t bytes, uint64_t overdraft);
void cold_release_budget(struct cold *cold, uint64_t bytes);
void cold_note_hit(struct cold *cold, struct block *block, unsigned pages);

/* Context: the block's mover, or nobody else knows it. Leaves its queue and joins another. */
void cold_requeue(struct cold *cold, struct block *block, enum cold_queue queue);

static inline void cold_count(struct store *store, enum cold_column column, int64_t amount)
{
    if (store->cold)
        statistics_add(&store->cold->statistics, column, amount);
}

static inline bool cold_charge(struct store *store, uint64_t bytes, bool urgent)
{
    return !store->cold ||
           cold_charge_budget(store->cold, bytes, urgent ? store->cold->reserve : 0);
}

static inline void cold_uncharge(struct store *store, uint64_t bytes)
{
    if (store->cold)
        cold_release_budget(store->cold, bytes);
}

/* The pages whose first byte is in [start, end): many small accesses to a page count as one. */
static inline unsigned cold_pages_begun(unsigned start, unsigned end)
{
    return block_pages_inside(start, (end + PAGE_BYTES - 1) & ~(PAGE_BYTES - 1));
}

/* Notes an access to a readable block; only the pages in among count. Moves nothing. */
static inline void cold_touch(struct store *store, struct block *block, unsigned start,
                              unsigned end, uint16_t among)
{
    if (store->cold)
        cold_note_hit(store->cold, block, cold_pages_begun(start, end) & among);
}

/* Context: its file's lock. Makes a block that has got memory evictable. */
static inline void cold_enrol(struct store *store, struct block *block)
{
    if (store->cold && !block->enrolled) {
        block->enrolled = true;
        cold_requeue(store->cold, block, QUEUE_FRESH);
    }
}

/* The length of a block's bytes as they are stored: compressed if it is, or was. */
static inline unsigned cold_stored_length(const struct block *block)
{
    return block->packed ? block->packed : layout_bytes(block->written);
}

/* The layout of its pieces, unless it is spilled. */
static inline struct layout cold_layout(const struct block *block)
{
    return block->packed ? layout_for(block->packed) : block->written;
}

/* Context: its lock. Frees a block's bytes, wherever they are. Returns the budget they had. */
uint64_t cold_free_bytes(struct store *store, struct block *block);

/* Context: the last hold is gone. */
void cold_discard(struct store *store, struct block *block);

/*
 * Context: no lock. Blocks until what progress waits for has come.
 * Returns 0, -ENOSPC if no room can be made, -EIO for a damaged block, or -ENOMEM.
 */
int cold_wait(struct store *store, struct progress *progress);

/*
 * Context: no lock; a hold, which this releases. thaws is the block's count from when its file was
 * locked. Copies [start, end), and thaws the block if that looks worth it and there is room.
 * Returns -EWOULDWAIT if the block has thawed since, and so may have changed.
 */
int cold_read(struct store *store, struct block *block, uint32_t thaws, unsigned start,
              unsigned end, char *out);

/* How many more bytes are sure to fit, however badly they compress. */
uint64_t cold_room(struct cold *cold);
