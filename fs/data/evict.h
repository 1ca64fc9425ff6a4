/* The thread that keeps file data inside its memory budget. */
#pragma once

#include "fs/data/block.h"

/* A waiting writer needs this much: a block to thaw, a copy of it, and a new head. */
#define EVICT_ROOM (UINT64_C(2) * BLOCK_BYTES + PAGE_BYTES)

int evict_start(struct store *store);
void evict_stop(struct evictor *evictor);

/* Context: no lock. Waits for EVICT_ROOM, counting the reserve if urgent, or returns -ENOSPC. */
int evict_await_room(struct evictor *evictor, bool urgent);
