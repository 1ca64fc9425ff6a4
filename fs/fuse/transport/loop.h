/*
 * The workers that read requests, and the governor that decides how many are on duty.
 *
 * Waking a sleeping core costs more than a request, so a worker on duty looks for the next one for
 * a moment before it sleeps. A second spinner only gets in a lone caller's way, so there are as
 * many on duty as there are steady callers, up to the number of CPUs. The others rest where the
 * kernel does not wake them, until the governor sees more callers, a backlog or a stall.
 * For a lone caller they may all rest, and leave it to the worker of colocation.h.
 */
#pragma once

#include "fs/fuse/transport/prefetch.h"
#include "fs/fuse/transport/wait_queue.h"

struct loop;

/* Unless *out stays NULL, it needs loop_stop() even after a failure. */
int loop_start(struct session *session, struct wait_queue *waiting, struct prefetch *prefetch,
               struct loop **out);
void loop_stop(struct loop *loop);
