/* Starting and stopping a memory budget, and bringing cold blocks back. */
#pragma once

#include "fs/data/block.h"

/* Context: after store_init(). If store->cold is set, even a failed call needs cold_stop(). */
int cold_start(struct store *store, uint64_t budget, int spill_fd);
/* Context: every block is disowned. Returns 1 if memory is still charged. */
uint64_t cold_stop(struct store *store);

/*
 * Context: no lock. Blocks until what progress waits for has come.
 * Returns 0, -ENOSPC if no room can be made, -EIO for a damaged block, or -ENOMEM.
 */
int cold_wait(struct store *store, struct progress *progress);

/*
 * Context: no lock; a hold, which this releases. thaws is the block's count from when its file was
 * locked. Copies [start, end), and thaws the block if that looks worth it and there is room.
 * Returns -EWOULDWAIT if the block has thawed since, and so may have changed.
 */
int cold_read(struct store *store, struct block *block, uint32_t thaws, unsigned start,
              unsigned end, char *out);

/* How many more bytes are sure to fit, however badly they compress. See fs_room(). */
uint64_t cold_room(struct cold *cold, bool exact);
