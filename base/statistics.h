/* A few statistics that every CPU adds to in a line of its own. Reading one costs O(CPUs). */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/cpu.h"

#define STATISTICS_COLUMNS 16

struct statistics_slot {
    alignas(CPU_LINE) _Atomic uint64_t columns[STATISTICS_COLUMNS];
};

struct statistics {
    struct statistics_slot *slots;
    unsigned count;
};

int statistics_init(struct statistics *statistics);
void statistics_destroy(struct statistics *statistics);

static inline void statistics_add(struct statistics *statistics, unsigned column, int64_t amount)
{
    atomic_fetch_add(&statistics->slots[cpu_slot(statistics->count)].columns[column],
                     (uint64_t)amount);
}

/* Exact when nobody adds meanwhile, and never below zero. */
uint64_t statistics_sum(const struct statistics *statistics, unsigned column);

/* Uses a column as a source of small numbers, none of which it returns twice. */
uint64_t statistics_unique(struct statistics *statistics, unsigned column);
