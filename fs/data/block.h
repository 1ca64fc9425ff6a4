/*
 * Up to 64 KiB of a file, with holes at 4 KiB grain. Shared between files, and copied on write.
 *
 * Lock order: the file's lock > mover > a decompressor > lock.
 *   lock   is shared to read the pieces (a pin), and exclusive to change them or the form. Nobody
 *          waits for a file's lock or a mover while holding it, so waiting for it is short.
 *   mover  is held to change the form or the queue, also across spill I/O. Only callers that
 *          may block take it.
 * Lifetime:   the last owner releases its space, the last hold its bytes, and the structure lasts
 *             a grace period more with its lock locked.
 */
#pragma once

#include "fs/data/budget.h"
#include "fs/data/pieces.h"
#include "fs/data/progress.h"

struct origin;

enum block_form {
    BLOCK_HOT,
    BLOCK_RAW, /* would not compress: readable as it is, but no longer writable */
    BLOCK_PACKED,
    BLOCK_SPILLED,
    BLOCK_BASE, /* charged to a file that is about to change it, but still in the base */
};

struct block {
    union {
        struct retired retired;
        struct multilist_item item;
    };
    _Atomic uint64_t owners;      /* index slots that point here; together they count as one hold */
    _Atomic uint64_t live_owners; /* those that are not a snapshot's */
    _Atomic uint32_t holds;
    struct rwlock lock, mover;
    struct layout written; /* the pages that hold data, in any form; all others read as zeros */
    uint16_t charged;      /* the written pages, and those that fallocate has reserved */
    _Atomic uint8_t form;  /* enum block_form */

    /* Used only under a memory budget. */
    uint8_t queue;            /* enum cold_queue */
    bool enrolled;            /* it has been given to the evictor */
    atomic_bool again;        /* a page was used twice */
    _Atomic uint16_t touched; /* pages used once */
    uint32_t stamp;           /* the cold clock when it was last evicted or missed */
    uint32_t packed;          /* compressed length, or 0 */
    _Atomic uint32_t thaws;

    union {
        char *pieces[BLOCK_PAGES]; /* laid out as written, or if packed as layout_for(packed) */
        struct {
            uint64_t offset, checksum;
        } spilled;
        struct {
            struct origin *origin; /* a reference */
            uint64_t offset;
            unsigned length;
        } base;
    };
};

/* The pages that the bytes [start, end) of a block touch; start < end. */
static inline uint16_t block_pages(unsigned start, unsigned end)
{
    assert(start < end && end <= BLOCK_BYTES);
    const unsigned below_end = (1U << (end + PAGE_BYTES - 1) / PAGE_BYTES) - 1;
    return (uint16_t)(below_end & ~((1U << start / PAGE_BYTES) - 1));
}

/* The pages that lie wholly inside [start, end). */
static inline uint16_t block_pages_inside(unsigned start, unsigned end)
{
    const unsigned below_end = (1U << end / PAGE_BYTES) - 1;
    return (uint16_t)(below_end & ~((1U << (start + PAGE_BYTES - 1) / PAGE_BYTES) - 1));
}

static inline uint64_t block_space(const struct block *block)
{
    return (uint64_t)mask_count(block->charged) * PAGE_BYTES;
}

static inline bool block_is_shared(const struct block *block)
{
    return atomic_load(&block->owners) > 1;
}

/* Stable while the lock or the mover is held. */
static inline bool block_is_readable(const struct block *block)
{
    return atomic_load_explicit(&block->form, memory_order_relaxed) <= BLOCK_RAW;
}

/* Returns an empty block with one owner, or NULL. */
struct block *block_new(struct store *store);

/* Makes a block with one owner that stands for those bytes of origin, and charges it to size=. */
int block_new_in_base(struct store *store, struct origin *origin, uint64_t offset, unsigned length,
                      uint64_t overdraft, struct block **out);

/* Context: the lock of a file that owns it. The new owner is live. */
void block_own(struct store *store, struct block *block);

/* These count one live owner as a snapshot's, or the reverse, and update snapshot_space. */
void block_enter_snapshot(struct store *store, struct block *block);
void block_leave_snapshot(struct store *store, struct block *block);

/* Drops a live owner. */
void block_disown(struct store *store, struct block *block);

void block_release(struct store *store, struct block *block);

/* The block's part in a memory budget: see budget.h. */
void cold_note_hit(struct cold *cold, struct block *block, unsigned pages);

/* Context: the block's mover, or nobody else knows it. Leaves its queue and joins another. */
void cold_requeue(struct cold *cold, struct block *block, enum cold_queue queue);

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

/*
 * The rest need the lock of a file that owns the block, change nothing when they fail, and may
 * answer -EWOULDWAIT with the reason in progress. overdraft applies to size=.
 */

/* Read-locks block->lock. If progress is NULL this never waits, and needs only a read section. */
int block_pin(struct block *block, struct progress *progress);

int block_copy(struct store *store, struct block *block, uint64_t overdraft,
               struct progress *progress, struct block **out);

/* These two need a block that is not shared. */
int block_write(struct store *store, struct block *block, unsigned start, const char *bytes,
                unsigned length, uint64_t overdraft, struct progress *progress);

/* Zeroes [start, end) and frees the pages inside it. They stay charged if keep_reserved. */
int block_erase(struct store *store, struct block *block, unsigned start, unsigned end,
                bool keep_reserved, struct progress *progress);
