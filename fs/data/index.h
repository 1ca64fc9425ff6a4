/*
 * A file's blocks by number: a radix tree that skips every level with only one child.
 *
 * However sparse the file, that is at most two branches a block, so the index is a bounded share
 * of the data. A file whose only block is the first has no branch at all.
 * index_find() needs only a read section; the rest need the file's lock.
 */
#pragma once

#include "fs/data/block.h"

struct index {
    _Atomic(void *) root; /* NULL, a branch, or block 0's address + 1 */
};

struct block *index_find(const struct index *index, uint64_t number);

/* Returns the first block at or after *number and sets *number to it, or returns NULL. */
struct block *index_next(const struct index *index, uint64_t *number);

/* Adds or replaces. Replacing cannot fail. overdraft applies to the store's bound on indexes. */
int index_set(struct store *store, struct index *index, uint64_t number, struct block *block,
              uint64_t overdraft);

/* There is such a block. The caller disowns it. */
void index_remove(struct store *store, struct index *index, uint64_t number);

/* What it has charged to the store's bound. */
uint64_t index_bytes(const struct index *index);
