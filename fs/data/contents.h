/* A file's bytes, which data.h changes and view.h reads. */
#pragma once

#include "base/seqcount.h"
#include "fs/data/index.h"

/* All zero is an empty file. */
struct data {
    struct index index;
    _Atomic uint64_t size;
    uint64_t space;   /* bytes charged for its blocks, shared or not */
    seqcount seq;     /* odd during a change */
    bool in_snapshot; /* see data_enter_snapshot() */
};
