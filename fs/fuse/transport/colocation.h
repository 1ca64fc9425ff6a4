/*
 * Serving a lone caller on the caller's own CPU, which spares waking another for each reply.
 *
 * The kernel wakes a caller where it last ran only if that CPU looks idle, so the worker that
 * follows it there must be SCHED_IDLE. Any other task can starve such a thread. It is therefore an
 * extra worker, on duty only while it keeps up a high rate. Once it does not, the others take over
 * and it goes back to the normal class, to finish the request that it may be holding.
 *
 * That last step needs CAP_SYS_NICE or RLIMIT_NICE. Without them, the request and its locks can
 * wait for as long as the scheduler starves the thread, so the user has to ask for this.
 */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The governor's. Starts zeroed, but for the first two. */
struct colocation {
    pthread_t thread;
    int connection; /* borrowed */
    bool engaged;
    int cpu;
    cpu_set_t allowed;
    uint64_t since, respite, respite_until;
};

/* Whether this process may take a thread out of SCHED_IDLE again. */
bool colocation_is_reversible(void);

/* What the governor has seen since it last looked. */
struct tick {
    uint64_t requests; /* that were served */
    pid_t caller;      /* 0 unless they were one thread's */
    bool stalled;      /* a worker has held one request throughout */
};

/* Returns whether the extra worker, and no other, is to be on duty. */
bool colocation_review(struct colocation *colocation, const struct tick *tick);

/* Gives the thread back its class, if it may, and its CPUs. */
void colocation_end(struct colocation *colocation);
