/* Tells a meter of progress, no more often than it needs to hear. */
#pragma once

#include "fs/archive/archive.h"

struct progress_meter {
    const struct meter *meter; /* may be NULL */
    uint64_t done, total;
    int64_t due; /* monotonic milliseconds; 0 before the first step */
};

/* Adds bytes to what is done. Returns -ECANCELED if the meter says to stop. */
int progress_step(struct progress_meter *progress, uint64_t bytes);

/* Waits until fd is ready for poll(2)'s events, stepping meanwhile. */
int progress_await(struct progress_meter *progress, int fd, short events);
