/*
 * The holes of a file that the kernel has read into its page cache.
 *
 * A mapping may dirty those pages without a word, so they count as data, or cp and tar would skip
 * them. The set errs on the large side: when it is full the two closest ranges merge, and when it
 * cannot be allocated it is the whole file. NULL is the empty set. Context: the file's lock.
 */
#pragma once

#include "dcache/percpu/pool.h"

struct exposure;

void exposure_add(struct pool *pool, struct exposure **place, uint64_t start, uint64_t end);
void exposure_remove(struct exposure *set, uint64_t start, uint64_t end);
void exposure_clear(struct pool *pool, struct exposure **set);

uint64_t exposure_bytes(const struct exposure *set);

/* The first offset from offset on that is in the set, or UINT64_MAX; and the first that is not. */
uint64_t exposure_next(const struct exposure *set, uint64_t offset);
uint64_t exposure_skip(const struct exposure *set, uint64_t offset);
