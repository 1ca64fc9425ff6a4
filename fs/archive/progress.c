#include "fs/archive/pace.h"

#include <errno.h>
#include <poll.h>
#include <time.h>

enum {
    INTERVAL_MS = 200,
};

int pace_step(struct pace *pace, uint64_t bytes)
{
    pace->done += bytes;
    if (!pace->meter)
        return 0;

    struct timespec clock;
    (void)clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    const int64_t now = (int64_t)clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
    if (!pace->due)
        pace->due = now + INTERVAL_MS;
    if (now < pace->due)
        return 0;

    pace->due = now + INTERVAL_MS;
    const uint64_t total = pace->done <= pace->total ? pace->total : 0;
    return pace->meter->report(pace->meter->context, pace->done, total) ? 0 : -ECANCELED;
}

int pace_await(struct pace *pace, int fd, short events)
{
    struct pollfd watched = {.fd = fd, .events = events};
    for (;;) {
        const int ready = poll(&watched, 1, INTERVAL_MS);
        if (ready > 0)
            return 0;
        const int rc = ready < 0 && errno != EINTR ? -errno : pace_step(pace, 0);
        if (rc)
            return rc;
    }
}
