/* A few statistics that every CPU adds to in a line of its own. Reading one costs O(CPUs). */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

#include "dcache/percpu/cpu.h"

#define TALLY_COLUMNS 16

struct tally_slot {
    alignas(CPU_LINE) _Atomic uint64_t columns[TALLY_COLUMNS];
};

struct tally {
    struct tally_slot *slots;
    unsigned count;
};

int tally_init(struct tally *tally);
void tally_destroy(struct tally *tally);

static inline void tally_add(struct tally *tally, unsigned column, int64_t amount)
{
    atomic_fetch_add(&tally->slots[cpu_slot(tally->count)].columns[column], (uint64_t)amount);
}

/* Exact when nobody adds meanwhile, and never below zero. */
uint64_t tally_sum(const struct tally *tally, unsigned column);

/* Uses a column as a source of small numbers, none of which it returns twice. */
uint64_t tally_unique(struct tally *tally, unsigned column);
