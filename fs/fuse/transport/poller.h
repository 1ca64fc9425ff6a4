/*
 * How one worker sleeps until there is a request. A request wakes one sleeper, not all.
 *
 * Every caller pays for each bell that is connected, so a worker that does not sleep disconnects.
 */
#pragma once

#include <stdbool.h>

struct doorbell {
    int connection, stop; /* borrowed */
    int epoll;            /* -1 until it is needed */
    bool connected;
};

static inline struct doorbell doorbell_new(int connection, int stop)
{
    return (struct doorbell){.connection = connection, .stop = stop, .epoll = -1};
}

/* Returns once connection or stop is readable, and sometimes sooner. Cannot fail. */
void doorbell_wait(struct doorbell *bell);

void doorbell_disconnect(struct doorbell *bell);
void doorbell_destroy(struct doorbell *bell);
