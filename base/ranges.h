/*
 * The holes of a file that the kernel has read into its page cache.
 *
 * A mapping may dirty those pages without a word, so they count as data, or cp and tar would skip
 * them. The set errs on the large side: when it is full the two closest ranges merge, and when it
 * cannot be allocated it is the whole file. NULL is the empty set. Context: the file's lock.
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
