/*
 * Pool objects that lock-free readers may still be looking at.
 *
 * Each CPU collects its own, and the thread that finds LIMBO_BACKLOG bytes there waits out a grace
 * period and frees them. Unlike call_rcu(), that bounds the backlog, shares no queue between CPUs
 * and needs no thread.
 */
#pragma once

#include "dcache/percpu/pool.h"

#define LIMBO_BACKLOG ((size_t)1 << 20)

/* An object's first member, which readers never touch. */
struct retired {
    struct retired *next;
    size_t size;
};

struct limbo_slot;

struct limbo {
    struct limbo_slot *slots;
    unsigned count;
    struct pool *pool;
};

int limbo_init(struct limbo *limbo, struct pool *pool);
/* Context: after limbo_drain(). */
void limbo_destroy(struct limbo *limbo);

/* Context: any. The object is already out of every new reader's reach. */
void limbo_retire(struct limbo *limbo, struct retired *object, size_t size);

/* Context: as for rcu_grace_period(). Frees this CPU's backlog if it is full, or everybody's. */
void limbo_poll(struct limbo *limbo);
void limbo_drain(struct limbo *limbo);

size_t limbo_backlog(const struct limbo *limbo);
