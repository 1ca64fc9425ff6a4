/*
 * The memory under a block: up to 16 pages, of which the first may be short.
 * A short one makes a small file, or a compressed block, take about its own size.
 */
#pragma once

#include "fs/data/store.h"

#define BLOCK_PAGES 16U
#define BLOCK_BYTES 65536U

/* Which pieces there are. */
struct layout {
    uint16_t mask;
    uint16_t head; /* the first piece's size, if it is in mask */
};

static inline unsigned mask_count(unsigned mask)
{
    return (unsigned)__builtin_popcount(mask);
}

static inline unsigned piece_size(struct layout layout, unsigned piece)
{
    if (!(layout.mask >> piece & 1))
        return 0;
    return piece ? PAGE_BYTES : layout.head;
}

static inline unsigned layout_bytes(struct layout layout)
{
    return piece_size(layout, 0) + mask_count(layout.mask >> 1) * PAGE_BYTES;
}

/* Holds exactly length bytes, from 1 to BLOCK_BYTES. */
static inline struct layout layout_for(unsigned length)
{
    const unsigned count = (length + PAGE_BYTES - 1) / PAGE_BYTES;
    return (struct layout){(uint16_t)((1U << count) - 1),
                           (uint16_t)(length - (count - 1) * PAGE_BYTES)};
}

/* Fills the places in layout, all or none, and leaves the others alone. Charges nothing. */
bool pieces_alloc(struct store *store, char **pieces, struct layout layout);
void pieces_free(struct store *store, char *const *pieces, struct layout layout);

/* Copy to and from layout_bytes() of contiguous memory. */
void pieces_gather(char *const *pieces, struct layout layout, char *out);
void pieces_scatter(char *const *pieces, struct layout layout, const char *bytes);
