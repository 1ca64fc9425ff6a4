/*
 * A per-CPU reader-writer lock. A reader writes only to its CPU's own line; a writer pays O(CPUs)
 * and waits for every reader.
 */
#pragma once

#include "base/rwlock.h"

struct rwsem_slot;

struct rwsem {
    struct rwsem_slot *slots;
    unsigned count;
    atomic_bool closed;
    struct rwlock closer; /* the writer holds it, and readers that have to wait sleep on it */
};

int rwsem_init(struct rwsem *rwsem);
void rwsem_destroy(struct rwsem *rwsem);

/*
 * Read holds do not nest. Unlocking takes the pass that locking gave. Only a hold from
 * rwsem_try_read_lock() may be ended by another thread.
 */
bool rwsem_try_read_lock(struct rwsem *rwsem, unsigned *pass);
unsigned rwsem_read_lock(struct rwsem *rwsem);
void rwsem_read_unlock(struct rwsem *rwsem, unsigned pass);

/* Context: no read hold. */
void rwsem_lock(struct rwsem *rwsem);
void rwsem_unlock(struct rwsem *rwsem);

/* How many read holds have ended. */
uint64_t rwsem_read_count(const struct rwsem *rwsem);
