#include "fs/fuse/transport/poller.h"

#include <poll.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "fs/fuse/transport/optional.h"

static bool watch(const struct poller *poller, int fd, uint32_t events)
{
    return !epoll_ctl(poller->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events});
}

/* Level-triggered, so nobody falls asleep over a request that is queued. */
static bool connect_poller(struct poller *poller)
{
    if (poller->epoll < 0) {
        poller->epoll = optional_descriptor(epoll_create1(EPOLL_CLOEXEC));
        if (poller->epoll < 0 || !watch(poller, poller->stop, EPOLLIN)) {
            fd_close(&poller->epoll);
            poller->epoll = -1;
            return false;
        }
    }
    poller->connected = watch(poller, poller->connection, EPOLLIN | EPOLLEXCLUSIVE);
    return poller->connected;
}

void poller_wait(struct poller *poller)
{
    if (poller->connected || connect_poller(poller)) {
        struct epoll_event event;
        epoll_wait(poller->epoll, &event, 1, -1);
    } else {
        /* This wakes every worker that does the same, but needs no descriptor and no watch. */
        struct pollfd fds[] = {{poller->connection, POLLIN, 0}, {poller->stop, POLLIN, 0}};
        (void)poll(fds, 2, -1);
    }
}

void poller_disconnect(struct poller *poller)
{
    if (poller->connected)
        poller->connected = epoll_ctl(poller->epoll, EPOLL_CTL_DEL, poller->connection, NULL) != 0;
}
