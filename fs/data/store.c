#include "fs/data/store.h"

#include <malloc.h>
#include <sys/param.h>

#include "fs/data/origin.h"

#define MIB (UINT64_C(1) << 20)

static uint64_t index_limit(uint64_t size)
{
    return size / 8 + MIB;
}

static void set_size(struct store *store, uint64_t size)
{
    store->size = size;
    store->reserve = MAX(MIN(MAX(size / 8, 8 * MIB), 256 * MIB), store->least_reserve);
}

void store_widen_reserve(struct store *store, uint64_t bytes)
{
    store->least_reserve = bytes;
    set_size(store, store->size);
}

int store_init(struct store *store, struct deferred *deferred, uint64_t size, uint64_t mem)
{
    store->pool = deferred->pool;
    store->deferred = deferred;
    set_size(store, size);

    int rc = counter_init(&store->space, size, MIB / 4);
    if (!rc)
        rc = counter_init(&store->index, index_limit(size), MIB / 64);
    if (!rc)
        rc = pages_init(&store->pages, mem ? 0 : 64 * MIB);
    return rc;
}

static uint64_t retire_counter(struct counter *counter)
{
    const bool unsettled = counter->slots && counter->total && counter_read(counter).used;
    counter_destroy(counter);
    return unsettled;
}

uint64_t store_destroy(struct store *store)
{
    origins_free(store->origins);
    uint64_t leaked = pages_destroy(&store->pages);
    leaked += retire_counter(&store->space);
    return leaked + retire_counter(&store->index);
}

bool store_resize(struct store *store, uint64_t size)
{
    if (!counter_set_limit(&store->space, size))
        return false;
    /* Indexes that are already past the new bound keep the old one. */
    (void)counter_set_limit(&store->index, index_limit(size));
    set_size(store, size);
    return true;
}

void store_conserve(struct store *store)
{
    store->pages.keep = 0;
    store_trim(store);
}

void store_trim(struct store *store)
{
    pool_trim(store->pool);
    pages_trim(&store->pages);
    malloc_trim(0);
}
