#include "fs/fuse/doorbell.h"

#include <poll.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "fs/fuse/spare.h"

static bool watch(const struct doorbell *bell, int fd, uint32_t events)
{
    return !epoll_ctl(bell->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events});
}

/* Level-triggered, so nobody falls asleep over a request that is queued. */
static bool connect_bell(struct doorbell *bell)
{
    if (bell->epoll < 0) {
        bell->epoll = spare_descriptor(epoll_create1(EPOLL_CLOEXEC));
        if (bell->epoll < 0 || !watch(bell, bell->stop, EPOLLIN)) {
            doorbell_destroy(bell);
            return false;
        }
    }
    bell->connected = watch(bell, bell->connection, EPOLLIN | EPOLLEXCLUSIVE);
    return bell->connected;
}

void doorbell_wait(struct doorbell *bell)
{
    if (bell->connected || connect_bell(bell)) {
        struct epoll_event event;
        epoll_wait(bell->epoll, &event, 1, -1);
    } else {
        /* This wakes every worker that does the same, but needs no descriptor and no watch. */
        struct pollfd fds[] = {{bell->connection, POLLIN, 0}, {bell->stop, POLLIN, 0}};
        (void)poll(fds, 2, -1);
    }
}

void doorbell_disconnect(struct doorbell *bell)
{
    if (bell->connected)
        bell->connected = epoll_ctl(bell->epoll, EPOLL_CTL_DEL, bell->connection, NULL) != 0;
}

void doorbell_destroy(struct doorbell *bell)
{
    if (bell->epoll >= 0)
        close(bell->epoll);
    *bell = doorbell_new(bell->connection, bell->stop);
}
