#include "base/statistics.h"

#include <errno.h>
#include <stdlib.h>

int statistics_init(struct statistics *statistics)
{
    statistics->slots = cpu_slots_new(sizeof *statistics->slots, &statistics->count);
    return statistics->slots ? 0 : -ENOMEM;
}

void statistics_destroy(struct statistics *statistics)
{
    free(statistics->slots);
}

uint64_t statistics_sum(const struct statistics *statistics, unsigned column)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < statistics->count; i++)
        sum += atomic_load(&statistics->slots[i].columns[column]);
    return sum > INT64_MAX ? 0 : sum;
}

uint64_t statistics_unique(struct statistics *statistics, unsigned column)
{
    const unsigned slot = cpu_slot(statistics->count);
    return atomic_fetch_add(&statistics->slots[slot].columns[column], 1) * statistics->count + slot;
}
