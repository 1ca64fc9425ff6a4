/*
 * Bringing in the dirty pages of mappings before each crash point of a recording.
 *
 * Linux may write such a page to a disk at any time, but the daemon sees it only when the kernel
 * sends it. So a request that is a crash point waits for a harvest: a client has the kernel write
 * every dirty page back, and the log takes those as writes that are not yet durable.
 */
#pragma once

#include "fs/fuse/request.h"

/* Whether requests wait for harvests. Turning that off releases those that wait. */
void harvest_switch(struct session *session, bool on);

/* Context: the mount has crash=. Returns true while the request has to wait. */
bool harvest_is_due(struct request *request);

/* Waits briefly. Returns the number of the harvest that requests are waiting for, or 0. */
uint64_t harvest_await(struct session *session);

/* Releases the requests that had asked when harvest_await() returned that number. */
void harvest_finish(struct session *session, uint64_t number);
