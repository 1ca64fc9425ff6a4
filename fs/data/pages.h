/*
 * 4 KiB pages for file data, carved from 2 MiB mappings.
 *
 * A mapping is faulted in whole, as one huge page where that is faster. Each CPU has an arena, and
 * takes from the others before it maps more. The locks are leaves.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PAGE_BYTES 4096U

static inline uint64_t page_below(uint64_t offset)
{
    return offset / PAGE_BYTES * PAGE_BYTES;
}

static inline uint64_t page_above(uint64_t offset)
{
    return page_below(offset + PAGE_BYTES - 1);
}

struct arena;

struct pages {
    struct arena *arenas;
    unsigned count;
    atomic_uint keep; /* how many empty mappings an arena holds on to */

    /* Hints, for which races do not matter. */
    _Atomic uint64_t small_cost; /* nanoseconds to fault a mapping in as small pages; 0 at first */
    atomic_int small_left;       /* mappings to go before a huge page is tried again */
    atomic_int small_run;        /* the length of the last run of small-page mappings */
};

/* keep is the bytes of empty mappings that may wait for reuse until pages_trim(). */
int pages_init(struct pages *pages, size_t keep);
/* Returns how many pages were still in use. */
uint64_t pages_destroy(struct pages *pages);

/* Gets count uninitialised pages, adjacent where it can, or none. */
bool pages_alloc(struct pages *pages, char **out, unsigned count);
void pages_free(struct pages *pages, char *const *list, unsigned count);

/* Faults in one more mapping if fewer than count pages are free. */
void pages_prepare(struct pages *pages, unsigned count);

/* Gives every free page back to the system. */
void pages_trim(struct pages *pages);
