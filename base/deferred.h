/*
 * Pool objects that lock-free readers may still be looking at.
 *
 * Each CPU collects its own, and the thread that finds DEFERRED_BACKLOG bytes there waits out a
 * grace period and frees them. Unlike call_rcu(), that bounds the backlog, shares no queue between
 * CPUs and needs no thread.
 */
#pragma once

#include "base/pool.h"

#define DEFERRED_BACKLOG ((size_t)1 << 20)

/* An object's first member, which readers never touch. */
struct retired {
    struct retired *next;
    size_t size;
};

struct deferred_slot;

struct deferred {
    struct deferred_slot *slots;
    unsigned count;
    struct pool *pool;
};

int deferred_init(struct deferred *deferred, struct pool *pool);
/* Context: after deferred_drain(). */
void deferred_destroy(struct deferred *deferred);

/* Context: any. The object is already out of every new reader's reach. */
void deferred_free(struct deferred *deferred, struct retired *object, size_t size);

/* Context: as for rcu_grace_period(). Frees this CPU's backlog if it is full, or everybody's. */
void deferred_poll(struct deferred *deferred);
void deferred_drain(struct deferred *deferred);

size_t deferred_backlog(const struct deferred *deferred);
