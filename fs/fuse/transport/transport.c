#include "fs/fuse/transport/transport.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/fuse/dispatch.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/mappings.h"
#include "fs/fuse/transport/loop.h"
#include "fs/fuse/writeback.h"

#define TICK_MS 1000
#define BUSY_TICKS 3 /* memory is trimmed after a quiet tick, or after this many in any case */
#define INIT_TIMEOUT_MS 10000

static int answer_init(struct session *session, struct fuse_in_header *in, struct error *error)
{
    struct pollfd connection = {session->connection, POLLIN, 0};
    const int ready = (int)TEMP_FAILURE_RETRY(poll(&connection, 1, INIT_TIMEOUT_MS));
    if (ready <= 0 || read(session->connection, in, REQUEST_MAX) < 0)
        return error_system(error, ready ? -errno : -ETIMEDOUT, "the kernel sent no FUSE greeting");
    if (in->opcode != FUSE_INIT)
        return error_set(error, -EPROTO, "the /dev/fuse descriptor has been served before");

    in->len = MIN(in->len, sizeof session->greeting);
    memcpy(&session->greeting, in, in->len);
    const uint32_t *const words = session->greeting.words;
    session->kernel_flags = words[3] | (words[3] & FUSE_INIT_EXT ? (uint64_t)words[4] << 32 : 0);
    const uint64_t needed =
        FUSE_NO_OPEN_SUPPORT | FUSE_NO_OPENDIR_SUPPORT | FUSE_HANDLE_KILLPRIV_V2;
    if ((session->kernel_flags & needed) != needed)
        return error_set(error, -EPROTO, "this kernel's FUSE is too old: rcufs needs Linux 5.11");

    const int rc = writeback_check(session, error);
    if (rc)
        return rc;

    struct request init = {
        .session = session, .channel = session->channels, .in = in, .arrival = thread_clock()};
    (void)dispatch(&init);
    session->initialised = true;
    if (!init.greeted)
        return error_system(error, -ENOMEM, "cannot serve the mount");
    return fuse_session_exited(session->channels[0].fuse)
               ? error_set(error, -EPROTO, "libfuse and the kernel could not agree on a protocol")
               : 0;
}

/* Gives freed memory back to the system, and sleeps for good while nothing changes. */
static void *keep_house(void *argument)
{
    struct session *const session = argument;
    for (unsigned ticks = 0; !session->stopping;) {
        const bool busy = atomic_exchange(&session->trim_wanted, false);
        if (!busy || ++ticks == BUSY_TICKS) {
            pthread_mutex_lock(&session->paths_lock);
            if (!busy || !session->used_paths) {
                paths_clear(&session->paths);
                session->has_paths = false;
            }
            session->used_paths = false;
            pthread_mutex_unlock(&session->paths_lock);
            fs_trim(session->fs);
            ticks = 0;
        }
        const uint64_t due = thread_clock() + TICK_MS * UINT64_C(1000000);
        for (uint64_t now;
             !session->stopping && (busy ? (now = thread_clock()) < due : !session->trim_wanted);) {
            (void)poll(&(struct pollfd){session->trim_event, POLLIN, 0}, 1,
                       busy ? (int)((due - now) / 1000000) + 1 : -1);
            (void)eventfd_read(session->trim_event, &(eventfd_t){0});
        }
    }
    return NULL;
}

int transport_start(struct transport *transport, struct session *session, struct error *error)
{
    transport->session = session;
    struct fuse_in_header *const buffer = malloc(REQUEST_MAX);
    int rc = buffer ? dispatch_open(session->channels, session, session->connection) : -ENOMEM;
    rc = rc ? error_system(error, rc, "cannot serve the mount")
            : answer_init(session, buffer, error);
    free(buffer);
    if (rc)
        return rc;
    session->has_errands = true;
    if ((rc = mappings_start(session)) || (rc = wait_queue_start(session, &transport->waiting)) ||
        (rc = prefetch_start(session, transport->waiting, &transport->prefetch)) ||
        (rc = loop_start(session, transport->waiting, transport->prefetch, &transport->loop)) ||
        (rc = thread_start(&transport->housekeeper, "rcufs-trim", keep_house, session)))
        return error_system(error, rc, "cannot start serving the mount");
    transport->has_housekeeper = true;
    return 0;
}

void transport_stop(struct transport *transport)
{
    if (!transport->session)
        return;
    if (transport->has_housekeeper) {
        transport->session->stopping = true;
        eventfd_write(transport->session->trim_event, 1);
        pthread_join(transport->housekeeper, NULL);
    }
    errand_end_all(transport->session);
    mappings_stop(transport->session);
    if (transport->prefetch)
        prefetch_stop(transport->prefetch);
    if (transport->loop)
        loop_stop(transport->loop);
    free(transport->prefetch);
    if (transport->waiting)
        wait_queue_stop(transport->waiting);
    mappings_free(transport->session);
}
