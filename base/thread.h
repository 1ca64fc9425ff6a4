/* Background threads and processes, and the clock that they wait by. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/cleanup.h"

#define NSEC_PER_SEC 1000000000

/* Starts a thread with a small stack and every signal blocked. name has at most 15 bytes. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/*
 * Runs this program again, in a process group of its own and with every signal blocked. Its only
 * descriptors are copies of the count streams, numbered from 0. Returns its pid, or 0.
 */
pid_t thread_spawn_self(const char *const arguments[], const int *streams, int count);

/* What a clock says, in nanoseconds. */
uint64_t thread_read_clock(clockid_t clock);
#define thread_clock() thread_read_clock(CLOCK_MONOTONIC)

static inline struct timespec thread_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / NSEC_PER_SEC),
                             (long)(nanoseconds % NSEC_PER_SEC)};
}

static inline void mutex_unguard(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Locks a mutex until the end of the block. */
#define MUTEX_GUARD(mutex)                                                                         \
    AUTO(mutex_unguard) pthread_mutex_t *const guarded_mutex = (mutex);                            \
    pthread_mutex_lock(guarded_mutex)
