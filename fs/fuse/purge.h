/*
 * Dropping the cached pages that a WRITE has left wrong, before the writer hears of it.
 *
 * The kernel copies a write into its cache first, and leaves the bytes there if the daemon refuses
 * them. The writer may keep the last page locked until it has its answer, but only a page that is
 * not valid yet. So the answer goes out once the notifier has finished, or waits for a lock.
 */
#pragma once

#include "fs/fuse/request.h"

/*
 * Answers a WRITE that has stored its first progress.done bytes, with rc if that is none of them.
 * If pages have to go first, it leaves the answer to the request's follow-up.
 */
void purge_answer(struct request *request, int rc);
