/*
 * Serving a lone caller on the caller's own CPU, which spares waking another CPU for each reply.
 *
 * On a machine with an idle CPU, the kernel would wake the caller there, unless the caller's own
 * CPU looks idle too. So the worker that follows the caller must be in the SCHED_IDLE class. Any
 * other task can starve such a thread. It is therefore an extra worker, on duty only while it keeps
 * up a high rate. Once it does not, the others take over, and it must finish the request that it
 * may be holding. With CAP_SYS_NICE or RLIMIT_NICE it returns to the normal class for that.
 * Otherwise the daemon needs a scheduling group of its own (autogroup.h), which shares each CPU
 * fairly with other programs.
 *
 * On a crowded machine, a wake-up on another CPU waits for the end of some other task's time slice.
 * There the first ordinary worker follows the caller, and the two take turns in one slice.
 */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "fs/fuse/transport/autogroup.h"

/* Which worker is pinned to the caller's CPU. */
enum follower {
    FOLLOWER_NONE,
    FOLLOWER_IDLE,   /* the extra worker, and no other is on duty */
    FOLLOWER_NORMAL, /* the first worker, which must not spin */
};

/* Starts zeroed, but for the first group of fields. Only the governor writes the second. */
struct colocation {
    pthread_t threads[FOLLOWER_NORMAL + 1]; /* by follower */
    bool has_idle_worker;
    struct autogroup *autogroup; /* NULL if the idle worker is safe, or wanted, without one */
    int connection;              /* borrowed */

    enum follower follower;
    int cpu;
    cpu_set_t allowed;
    unsigned calm_ticks; /* in a row, in which the machine was not crowded */
    unsigned lone_ticks; /* in a row, in which there was one caller */
    uint64_t since, respite, respite_until;

    atomic_bool lent; /* see colocation_lend_cpu() */
};

/* Whether this process may take a thread out of SCHED_IDLE again. */
bool colocation_is_reversible(void);

/* What the governor has seen since it last looked. */
struct tick {
    uint64_t requests; /* that were served */
    pid_t caller;      /* 0 unless they were one thread's */
    bool stalled;      /* a worker has held one request throughout */
};

/* Decides which worker follows the caller until the next tick. */
enum follower colocation_review(struct colocation *colocation, const struct tick *tick);

/* Gives the follower back its CPUs and, if the process may, its class. */
void colocation_end(struct colocation *colocation);

/* Context: another worker. Pins the idle-class worker, which is off duty, to the current CPU. */
void colocation_lend_cpu(struct colocation *colocation);

/*
 * Undoes that. The idle-class worker calls this before it rests. If that call comes before a loan,
 * the lender sees afterwards that the worker has finished, and must call this itself.
 */
void colocation_return_cpu(struct colocation *colocation);
