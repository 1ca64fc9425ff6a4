/* faulttest: runs the command again for each of its operations, and fails that one. */
#pragma once

#include "fs/explore/trial.h"

struct sweep {
    uint32_t ops;   /* a bit for each enum fault_op */
    uint32_t error; /* an errno value */
    uint64_t only;  /* the one operation to fail, from 1; or 0 */
};

/* Its plan is a struct sweep. */
trial_function sweep_test;
