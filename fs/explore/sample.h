/* Choosing among more crash points or faults than there is time for. */
#pragma once

#include <stdint.h>

/*
 * Splits the first count items into that many stretches, and moves one item of each to the front,
 * in order. A fixed stride would keep meeting the same step of a loop. The last item is among the
 * chosen, and the others keep their order.
 */
void sample_choose(uint64_t *items, uint64_t count, uint64_t stretches, uint64_t *random);
