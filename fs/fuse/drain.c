#include "fs/fuse/drain.h"

#include <poll.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

/* The queue is in order, so this many other requests in a row have no page before them. */
#define QUIET_REQUESTS 1024

uint64_t drain_bytes(const struct fuse_in_header *in)
{
    const struct fuse_write_in *const write = (const void *)(in + 1);
    return in->opcode == FUSE_WRITE && write->write_flags & FUSE_WRITE_CACHE ? write->size : 0;
}

/* Returns how many requests have come, once those that were being read are in mapped_begun. */
static uint64_t count_requests(const struct session *session)
{
    for (unsigned i = 0; i <= session->threads; i++)
        for (const uint64_t seen = session->reads[i].count;
             seen & 1 && seen == session->reads[i].count;)
            sched_yield();
    uint64_t requests = 0;
    for (unsigned slot = 0; slot < session->count_slots; slot++)
        for (unsigned type = 0; type < SESSION_REQUEST_TYPES; type++)
            requests += session->counts[slot].types[type].count;
    return requests;
}

bool drain_step(struct session *session, struct drain *drain)
{
    if (session->stopping)
        return true;
    /* An answer lets the kernel queue more, so the order of these four looks matters. */
    const uint64_t ended = session->mapped_ended;
    struct pollfd queue = {session->connection, POLLIN, 0};
    const bool empty = !poll(&queue, 1, 0) || queue.revents & POLLERR;
    const uint64_t requests = count_requests(session);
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

void drain_wait(struct session *session)
{
    for (struct drain drain = {0}; !drain_step(session, &drain);)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}
