/* A file's bytes, which data.h changes and view.h reads. */
#pragma once

#include "base/seqcount.h"
#include "fs/data/index.h"

/*
 * All zero is an empty file. Where it has no block, the bytes below origin_end are its origin's,
 * and the rest are zeros. A hole below origin_end is therefore an empty block.
 */
struct data {
    struct index index;
    _Atomic uint64_t size;
    uint64_t space;              /* bytes charged for its blocks, shared or not */
    struct origin *origin;       /* a reference, or NULL */
    _Atomic uint64_t origin_end; /* at most size; never rises */
    seqcount seq;                /* odd during a change */
    bool in_snapshot;            /* see data_enter_snapshot() */
};
