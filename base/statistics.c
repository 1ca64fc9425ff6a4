#include "dcache/percpu/tally.h"

#include <errno.h>
#include <stdlib.h>

int tally_init(struct tally *tally)
{
    tally->slots = cpu_slots_new(sizeof *tally->slots, &tally->count);
    return tally->slots ? 0 : -ENOMEM;
}

void tally_destroy(struct tally *tally)
{
    free(tally->slots);
}

uint64_t tally_sum(const struct tally *tally, unsigned column)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < tally->count; i++)
        sum += atomic_load(&tally->slots[i].columns[column]);
    return sum > INT64_MAX ? 0 : sum;
}

uint64_t tally_unique(struct tally *tally, unsigned column)
{
    const unsigned slot = cpu_slot(tally->count);
    return atomic_fetch_add(&tally->slots[slot].columns[column], 1) * tally->count + slot;
}
