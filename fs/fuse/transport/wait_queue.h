/*
 * Requests that would have had to wait, each with its own copy of the message.
 *
 * One thread retries those that wait for a freeze or for space. Under a memory budget a few more do
 * the blocking work for cold data, so that a slow disk delays neither the workers nor that thread.
 */
#pragma once

#include "fs/fuse/request.h"

struct wait_queue;

/* Unless *out stays NULL, it needs wait_queue_stop() even after a failure. */
int wait_queue_start(struct session *session, struct wait_queue **out);

/* Takes over a request that has to wait. Without memory for a copy, it waits here and now. */
void wait_queue_add(struct wait_queue *waiting, struct request *request);

/* Context: no more can be added. Answers the requests that are still queued. */
void wait_queue_stop(struct wait_queue *waiting);
