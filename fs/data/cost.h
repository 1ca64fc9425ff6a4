/* The space that a write would take. */
#pragma once

#include <stdint.h>

struct data_cost {
    uint64_t holes;  /* for pages that are neither written nor reserved */
    uint64_t copies; /* for copies of shared blocks */
};
