/*
 * Objects from malloc(), behind a cache on each CPU.
 *
 * A cache holds at most POOL_CACHE_MAX bytes, and nobody ever waits for one: a thread that finds
 * it taken goes to malloc(). The pool also counts its objects, which is how leaks are found.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define POOL_CACHE_MAX ((size_t)2 << 20)

struct pool_slot;

struct pool {
    struct pool_slot *slots;
    unsigned count;
};

int pool_init(struct pool *pool);
void pool_destroy(struct pool *pool);

/* Returns uninitialised memory, or NULL. */
void *pool_alloc(struct pool *pool, size_t size);
/* size is what was asked for. object may be NULL. */
void pool_free(struct pool *pool, void *object, size_t size);

/* Empties the caches. */
void pool_trim(struct pool *pool);

/* Objects in use, and bytes in caches. Exact only while nobody allocates or frees. */
uint64_t pool_live(const struct pool *pool);
size_t pool_cached(const struct pool *pool);
