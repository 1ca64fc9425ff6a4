/* Background threads, and the clock that they wait by. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#define THREAD_FOREVER UINT64_MAX

/* Starts a thread with a small stack and every signal blocked. name has at most 15 bytes. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Monotonic nanoseconds. */
uint64_t thread_clock(void);

/* pthread_cond_wait(), until thread_clock() reaches deadline at the latest. */
void thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);
