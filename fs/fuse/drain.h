/*
 * Waiting for the pages of mappings that are gone.
 *
 * Before Linux 6.16, munmap(2) and exit(2) only queue a mapping's dirty pages, and an unmount
 * throws the queue away. So whatever copies or ends a mount lets the queue run dry first.
 */
#pragma once

#include "fs/fuse/session.h"

/* How far one wait has come. Starts zeroed. */
struct drain {
    bool begun;
    uint64_t first, last; /* session->mapped_ended at the first step; mapped_begun at the latest */
    uint64_t requests;    /* how many had come when that last changed */
};

/* The bytes of a mapping's pages that a message carries. */
uint64_t drain_bytes(const struct fuse_in_header *in);

/* Returns true once the pages that the kernel had queued at the first step are stored. */
bool drain_step(struct session *session, struct drain *drain);

/* Takes all the steps. */
void drain_wait(struct session *session);
