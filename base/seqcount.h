/*
 * A sequence count, which tells a lock-free reader whether a change overlapped its reads. It is odd
 * during a change. Writers exclude each other by a lock. Each order is a constant, and the caller
 * chooses it to suit the data that the count guards.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef _Atomic uint32_t seqcount;

/* Begins a change, or ends it. */
static inline void seqcount_step(seqcount *count, memory_order order)
{
    if (order == memory_order_seq_cst)
        atomic_fetch_add(count, 1);
    else
        atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1, order);
}

/* Whether no change was in progress when seq was loaded, and none has begun since. */
static inline bool seqcount_unchanged(const seqcount *count, uint32_t seq, memory_order order)
{
    return !(seq & 1) && seq == atomic_load_explicit(count, order);
}
