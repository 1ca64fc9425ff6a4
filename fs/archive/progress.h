/* The progress of a load or a save, and the meter that is told of it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How much a load or a save moves in one step. */
#define ARCHIVE_CHUNK (128 << 10)

/* Told of long work a few times a second. total is 0 if unknown. Returns false to cancel. */
struct meter {
    bool (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
};

struct progress_meter {
    const struct meter *meter; /* may be NULL */
    uint64_t done, total;
    uint64_t due; /* monotonic milliseconds; 0 before the first step */
};

/* Adds bytes to what is done. Returns -ECANCELED if the meter says to stop. */
int progress_step(struct progress_meter *progress, uint64_t bytes);

/* Waits until fd is ready for poll(2)'s events, stepping meanwhile. */
int progress_await(struct progress_meter *progress, int fd, short events);
