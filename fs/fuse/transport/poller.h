/*
 * How one worker sleeps until there is a request. A request wakes one sleeper, not all.
 *
 * Every caller pays for each poller that is connected, so a worker that does not sleep disconnects.
 */
#pragma once

#include <stdbool.h>

struct poller {
    int connection, stop; /* borrowed */
    int epoll;            /* -1 until it is needed; the poller's owner closes it */
    bool connected;
};

/* Returns once connection or stop is readable, and sometimes sooner. Cannot fail. */
void poller_wait(struct poller *poller);

void poller_disconnect(struct poller *poller);
