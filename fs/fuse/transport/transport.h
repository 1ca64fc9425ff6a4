/* Serving a session: the threads that read the kernel's requests and have them dispatched. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "fs/fuse/session.h"

/* Starts zeroed. */
struct transport {
    struct session *session;
    struct wait_queue *waiting;
    struct prefetch *prefetch;
    struct loop *loop;
    pthread_t housekeeper;
    bool has_housekeeper;
};

/*
 * Returns once the kernel's INIT is answered. The mount must have default_permissions.
 * It needs transport_stop() even after a failure.
 */
int transport_start(struct transport *transport, struct session *session, struct error *error);

/* Answers every request that has been read, and reads no more. */
void transport_stop(struct transport *transport);
