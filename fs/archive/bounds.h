/*
 * The most that a load takes. A save refuses a tree that is past one of these bounds, so whatever
 * it writes loads again. docs/archives.md states them. size is the mount's size=, in bytes.
 */
#pragma once

#include <stdint.h>

/* The length of a member's path, or of a hard link's target. */
#define BOUND_PATH (UINT64_C(16) << 20)

/* The runs of data in one sparse member. A load keeps 16 bytes for each. */
static inline uint64_t bound_extents(uint64_t size)
{
    return (UINT64_C(1) << 18) + size / 1024;
}

/*
 * A load shares blocks until the files' indexes take this many bytes. That is twice a mount's own
 * bound on sharing, since a mount that has reached its bound can still index blocks that it writes.
 */
static inline uint64_t bound_index(uint64_t size)
{
    return size / 4 + (UINT64_C(2) << 20);
}

/*
 * What compressed data may take of mem= when there is no spill file. limit and reserve are those
 * of struct cold: a mount can fill the limit, and a load needs room to work beyond that.
 */
static inline uint64_t bound_memory(uint64_t limit, uint64_t reserve)
{
    return limit + reserve / 2;
}
