/*
 * The memory budget: cold blocks are compressed, and the coldest spilled.
 *
 * A new block joins the fresh queue. One whose pages are used a second time moves to the kept
 * queue when the evictor reaches it; the others are compressed and join the settled queue, from
 * which they are spilled. A scan uses each page once, so it only ever displaces fresh blocks.
 *
 * This module keeps the accounts, evict.c moves blocks out and cold.c brings them back. Without a
 * budget store->cold is NULL, and the functions that take a store cost one test.
 */
#pragma once

#include <zstd.h>

#include "base/multilist.h"
#include "base/statistics.h"
#include "fs/data/spill.h"
#include "fs/data/store.h"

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
    void (*wake)(struct evictor *evictor); /* safe under any lock */

    _Atomic uint64_t alarm;     /* use above this calls the evictor; UINT64_MAX once it is called */
    atomic_bool changed;        /* memory use has changed since the evictor's last chores */
    _Atomic uint64_t disk_room; /* as last seen; 0 while writing fails */
    atomic_int spill_error;     /* of the latest write that failed, or 0 */
    alignas(CPU_LINE) _Atomic uint32_t clock; /* counts evictions and misses */
};

bool cold_charge_budget(struct cold *cold, uint64_t bytes, uint64_t overdraft);
void cold_uncharge(struct store *store, uint64_t bytes);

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
