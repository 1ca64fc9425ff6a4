/*
 * Address space that is set aside, so that a daemon which has reached its limit can still read,
 * save and remove its files. Whatever adds to the files reserves it first, and the rest release it.
 *
 * It is an untouched mapping, which takes no memory but counts against RLIMIT_AS, RLIMIT_DATA and
 * the commit limit.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed, with nothing set aside. */
struct headroom {
    pthread_mutex_t lock; /* a leaf */
    _Atomic(void *) start;
    size_t size; /* of the latest reservation */
};

/* Sets the space aside unless it already is. Returns false if the files must not grow. */
bool headroom_reserve(struct headroom *headroom);

/* Lets any allocation have the space. */
void headroom_release(struct headroom *headroom);
