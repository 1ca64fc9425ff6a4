/*
 * Work for one request that may block until that very request is answered, and so gets a thread.
 * The request stays in the wait queue, answered or not, until the thread has ended.
 */
#pragma once

#include <pthread.h>

#include "fs/fuse/session.h"

/* The first member of a structure from malloc(). */
struct errand {
    void (*run)(struct errand *errand);
    struct session *session;
    pthread_t thread;
    uint64_t began; /* thread_clock() */
    atomic_bool done;
};

/*
 * Context: not a worker, whose CPU and scheduling class the thread would inherit.
 * Returns false, and frees the errand, if it cannot be started.
 */
bool errand_start(struct session *session, struct errand *errand, void (*run)(struct errand *));

/* Returns false while it runs. Otherwise frees it and sets *errand to NULL. */
bool errand_collect(struct errand **errand);

/* Context: the workers still run, since errands wait for them. Refuses more, and waits for all. */
void errand_end_all(struct session *session);
