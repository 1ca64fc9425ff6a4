/*
 * A read-mostly lock. Passing it writes only to the CPU's own line; closing it costs O(CPUs) and
 * waits for everybody inside to leave.
 */
#pragma once

#include "dcache/percpu/latch.h"

struct gate_slot;

struct gate {
    struct gate_slot *slots;
    unsigned count;
    atomic_bool closed;
    struct latch closer; /* held while closed; those who wait to enter sleep on it */
};

int gate_init(struct gate *gate);
void gate_destroy(struct gate *gate);

/* Entering does not nest. The pass goes to gate_leave(). */
bool gate_try_enter(struct gate *gate, unsigned *pass);
unsigned gate_enter(struct gate *gate);
void gate_leave(struct gate *gate, unsigned pass);

/* Context: not inside. */
void gate_close(struct gate *gate);
void gate_open(struct gate *gate);

/* How many have gone through and left. */
uint64_t gate_passages(const struct gate *gate);
