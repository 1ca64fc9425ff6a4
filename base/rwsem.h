/*
 * A read-mostly lock. Passing it writes only to the CPU's own line; closing it costs O(CPUs) and
 * waits for everybody inside to leave.
 */
#pragma once

#include "base/rwlock.h"

struct rwsem_slot;

struct rwsem {
    struct rwsem_slot *slots;
    unsigned count;
    atomic_bool closed;
    struct rwlock closer; /* held while closed; those who wait to enter sleep on it */
};

int rwsem_init(struct rwsem *rwsem);
void rwsem_destroy(struct rwsem *rwsem);

/* Entering does not nest. The pass goes to rwsem_read_unlock(). */
bool rwsem_try_read_lock(struct rwsem *rwsem, unsigned *pass);
unsigned rwsem_read_lock(struct rwsem *rwsem);
void rwsem_read_unlock(struct rwsem *rwsem, unsigned pass);

/* Context: not inside. */
void rwsem_lock(struct rwsem *rwsem);
void rwsem_unlock(struct rwsem *rwsem);

/* How many have gone through and left. */
uint64_t rwsem_read_count(const struct rwsem *rwsem);
