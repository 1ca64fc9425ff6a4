/*
 * Waiting for the pages of mappings that are gone.
 *
 * Before Linux 6.16, munmap(2) and exit(2) only queue a mapping's dirty pages, and an unmount
 * throws the queue away. So whatever copies or ends a mount lets the queue run dry first.
 */
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "fs/fuse/internal.h"

/* The queue is in order, so this many other requests in a row have no page before them. */
#define QUIET_REQUESTS 1024

uint64_t drain_bytes(const struct fuse_in_header *in)
{
    const struct fuse_write_in *const write = (const void *)(in + 1);
    return in->opcode == FUSE_WRITE && write->write_flags & FUSE_WRITE_CACHE ? write->size : 0;
}

bool drain_step(struct session *session, struct drain *drain)
{
    /* An answer lets the kernel queue more, so the order of these four looks matters. */
    const uint64_t ended = session->mapped_ended;
    struct pollfd fds[] = {{session->connection, POLLIN, 0}, {session->stop, POLLIN, 0}};
    const bool empty = !poll(fds, 2, 0) || fds[0].revents & POLLERR;
    if (fds[1].revents)
        return true;

    const uint64_t requests = loop_requests(session->loop);
    const uint64_t begun = session->mapped_begun;

    if (!drain->begun || begun != drain->last)
        *drain = (struct drain){true, drain->begun ? drain->first : ended, begun, requests};
    /* More than memory holds cannot have been waiting: it comes from a mapping that is in use. */
    const uint64_t most = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (ended - drain->first < most &&
        (begun != ended || !(empty || requests - drain->requests > QUIET_REQUESTS)))
        return false;
    session->mapped_drained = begun;
    return true;
}

void session_drain(struct session *session)
{
    for (struct drain drain = {0}; !drain_step(session, &drain);)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}
