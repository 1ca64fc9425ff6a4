/*
 * A set of byte ranges in bounded memory. NULL is the empty set. The caller does the locking.
 *
 * The set may hold more than was added: when it is full the two closest ranges merge, and when it
 * cannot be allocated it holds every offset.
 */
#pragma once

#include "base/pool.h"

struct ranges;

void ranges_add(struct pool *pool, struct ranges **place, uint64_t start, uint64_t end);
void ranges_remove(struct ranges *set, uint64_t start, uint64_t end);
void ranges_clear(struct pool *pool, struct ranges **set);

uint64_t ranges_bytes(const struct ranges *set);

/* The first offset from offset on that is in the set, or UINT64_MAX; and the first that is not. */
uint64_t ranges_next(const struct ranges *set, uint64_t offset);
uint64_t ranges_skip(const struct ranges *set, uint64_t offset);
