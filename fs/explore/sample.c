#include "fs/explore/sample.h"

#include <glib.h>

#include "base/random.h"

void sample_choose(uint64_t *items, uint64_t count, uint64_t stretches, uint64_t *random)
{
    g_autofree uint64_t *given = g_memdup2(items, count * sizeof *items);
    uint64_t rest = stretches;
    for (uint64_t stretch = 0; stretch < stretches; stretch++) {
        const uint64_t first = count * stretch / stretches;
        const uint64_t end = count * (stretch + 1) / stretches;
        const uint64_t chosen = end == count ? end - 1 : first + random_below(random, end - first);
        for (uint64_t i = first; i < end; i++)
            items[i == chosen ? stretch : rest++] = given[i];
    }
}
