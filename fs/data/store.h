/* What all the files of one filesystem share: the limits on their data, and its memory. */
#pragma once

#include "base/counter.h"
#include "base/deferred.h"
#include "fs/data/pages.h"

struct cold;
struct origins;

struct store {
    struct pool *pool;
    struct deferred *deferred;
    struct counter space;  /* size= */
    struct counter index;  /* bytes of block indexes; bounds sharing, which takes no space */
    _Atomic uint64_t size; /* the limit of space, for readers that take no lock */
    uint64_t least_reserve;
    _Atomic uint64_t reserve;       /* how far an urgent operation may overdraw space */
    _Atomic int64_t snapshot_space; /* the part of space that snapshots alone hold */
    struct pages pages;
    struct cold *cold;       /* NULL without a memory budget */
    struct origins *origins; /* NULL without a base directory */
};

/* store is zeroed. mem is the budget to come, or 0. store_destroy() also undoes a failed call. */
int store_init(struct store *store, struct deferred *deferred, uint64_t size, uint64_t mem);

/* Returns how many pages, and counters that are not zero, were left. */
uint64_t store_destroy(struct store *store);

/* Fails if more than size is in use. */
bool store_resize(struct store *store, uint64_t size);

/* Lets a mapping's pages overdraw size= by at least this much, which the kernel may hold unseen. */
void store_widen_reserve(struct store *store, uint64_t bytes);

/* Gives unused memory back to the system. */
void store_trim(struct store *store);

/* For a process that is short of memory: trims, and keeps no empty mappings from now on. */
void store_conserve(struct store *store);
