/*
 * A per-CPU count of a limited resource, exact at the limit.
 *
 * Each CPU draws credit from the total a batch at a time and spends it alone. A charge that the
 * total cannot cover first takes back every CPU's credit, so it fails only if there really is not
 * enough. Far from the limit an operation is one uncontended atomic; at the limit it is O(CPUs)
 * under one lock, which is a leaf.
 */
#pragma once

#include "base/rwlock.h"

struct counter_slot;
struct counter_total;

struct counter {
    struct counter_slot *slots;
    unsigned count;
    uint64_t batch;
    atomic_bool overdrawn; /* releases repay the total and do not become credit */
    struct counter_total *total;
};

/* An overdraft that is never exhausted. */
#define COUNTER_FORCE (UINT64_C(1) << 62)

int counter_init(struct counter *counter, uint64_t limit, uint64_t batch);
void counter_destroy(struct counter *counter);

/* Takes all of amount, or nothing if use would pass the limit by more than overdraft. */
bool counter_charge(struct counter *counter, uint64_t amount, uint64_t overdraft);
void counter_release(struct counter *counter, uint64_t amount);

struct counter_reading {
    uint64_t limit, used;
    uint64_t peak; /* may miss up to two batches a CPU */
};

struct counter_reading counter_read(struct counter *counter);

/* Use plus unspent credit, without a lock. */
uint64_t counter_estimate(const struct counter *counter);

/* Fails if more than limit is in use. */
bool counter_set_limit(struct counter *counter, uint64_t limit);
