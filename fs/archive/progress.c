#include "fs/archive/progress.h"

#include <errno.h>
#include <poll.h>

#include "base/thread.h"

enum {
    INTERVAL_MS = 200,
};

int progress_step(struct progress_meter *progress, uint64_t bytes)
{
    progress->done += bytes;
    if (!progress->meter)
        return 0;

    const uint64_t now = thread_clock() / 1000000;
    if (!progress->due)
        progress->due = now + INTERVAL_MS;
    if (now < progress->due)
        return 0;

    progress->due = now + INTERVAL_MS;
    const uint64_t total = progress->done <= progress->total ? progress->total : 0;
    return progress->meter->report(progress->meter->context, progress->done, total) ? 0
                                                                                    : -ECANCELED;
}

int progress_await(struct progress_meter *progress, int fd, short events)
{
    struct pollfd watched = {.fd = fd, .events = events};
    for (;;) {
        const int ready = poll(&watched, 1, INTERVAL_MS);
        if (ready > 0)
            return 0;
        const int rc = ready < 0 && errno != EINTR ? -errno : progress_step(progress, 0);
        if (rc)
            return rc;
    }
}
