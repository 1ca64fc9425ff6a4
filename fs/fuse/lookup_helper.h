/*
 * The process that self_lookup.h has look files up. It shares the daemon's memory, but takes no
 * lock there and holds no descriptor of the connection, so either can die without hanging the
 * other.
 */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"
#include "base/host/mounts.h"

struct lookup_order {
    uint64_t ino;
    struct array paths;        /* the file's, from the filesystem's root, each with its NUL */
    pid_t holder;              /* a thread that may have it open, or 0 */
    unsigned first_fd, end_fd; /* which of that thread's descriptors to try */

    _Atomic pid_t helper; /* the last to begin on it */
    atomic_bool found;    /* the helper has fetched the attributes, and closed the file again */
    atomic_bool unlucky;  /* the file has moved, or the helper was short of something or killed */
};

enum lookup_desk_state {
    DESK_STAFFED = 1 << 0,
    DESK_TAKEN = 1 << 1, /* by a request, which writes the order and reads the result */
    DESK_BUSY = 1 << 2,  /* the helper is at work, on this order or on its first */
};

/* Where one helper waits for more orders. Starts zeroed, and bell needs sem_init(). */
struct lookup_desk {
    atomic_uint state;
    _Atomic pid_t pid; /* of the helper that serves it, or 0 */
    int cpu;           /* that the order comes from */
    sem_t bell;
    struct lookup_order order;
};

/*
 * Carries the order out on that mount, and returns once the helper has ended. If it finds the file
 * and the desk is free, it serves the desk meanwhile. desk may be NULL. It posts done after each
 * order.
 */
void lookup_helper_run(const struct mounts_entry *mount, struct lookup_order *order,
                       struct lookup_desk *desk, sem_t *done);

/* The helper's work, for another such process. It leaves files open, and order->found alone. */
bool lookup_helper_fetch(const struct mounts_entry *mount, struct lookup_order *order);

/* Returns whether an idle helper is now the caller's, who must call lookup_desk_leave(). */
bool lookup_desk_take(struct lookup_desk *desk);

bool lookup_desk_is_staffed(const struct lookup_desk *desk);

/* Hands over desk->order, to be carried out on the current CPU. */
void lookup_desk_ring(struct lookup_desk *desk);

/* Whether the helper is still at it. One that has left never finds the file. */
bool lookup_desk_is_busy(const struct lookup_desk *desk);

void lookup_desk_leave(struct lookup_desk *desk);
