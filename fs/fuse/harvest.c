#include "fs/fuse/harvest.h"

#include <fcntl.h>

#include "base/thread.h"

#define LOOK_NS (NSEC_PER_SEC / 20)
/* A client that has been stopped must not hang the mount. */
#define PATIENCE_NS (UINT64_C(10) * NSEC_PER_SEC)

void harvest_switch(struct session *session, bool on)
{
    session->harvests.on = on;
    sem_post(&session->harvests.wake);
    session_retry(session);
}

static bool is_crash_point(const struct request *request)
{
    const struct fuse_write_in *const write = (const void *)(request->in + 1);
    switch (request->type) {
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_RENAME:
    case FUSE_RENAME2:
        return true;
    case FUSE_WRITE:
        return !drain_bytes(request->in) && write->flags & O_DIRECT && write->flags & O_DSYNC;
    default:
        return false;
    }
}

bool harvest_is_due(struct request *request)
{
    struct session *const session = request->session;
    if (!session->harvests.on || request->admitted || session->stopping ||
        !is_crash_point(request) || !crash_has_recording(session->crash))
        return false;
    if (!request->harvest) {
        request->harvest = ++session->harvests.asked;
        request->held_until = thread_clock() + PATIENCE_NS;
        sem_post(&session->harvests.wake);
    }
    return session->harvests.done < request->harvest && thread_clock() < request->held_until;
}

uint64_t harvest_await(struct session *session)
{
    const struct timespec until = thread_timespec(thread_clock() + LOOK_NS);
    (void)sem_clockwait(&session->harvests.wake, CLOCK_MONOTONIC, &until);
    const uint64_t asked = session->harvests.asked;
    return asked > session->harvests.done ? asked : 0;
}

void harvest_finish(struct session *session, uint64_t number)
{
    session->harvests.done = number;
    session_retry(session);
}
