#include "fs/fuse/self_lookup.h"

#include "fs/core/inode.h"
#include "fs/fuse/lookup_errand.h"

#define LINE_NS 1000000 /* a helper of its own would have been as fast as waiting this long */

/* Has a new helper look the file up. Returns false while the request has to wait. */
static bool step_alone(struct request *request)
{
    if (!request->queued) {
        session_retry(request->session);
        return false;
    }
    if (!request->errand)
        request->errand = lookup_errand_start(request);
    return !request->errand || lookup_errand_is_settled(request->errand);
}

static void get_in_line(struct request *request)
{
    struct session *const session = request->session;
    if (lookup_desk_take(&session->desk)) {
        lookup_errand_write_order(request, &session->desk.order);
        lookup_desk_ring(&session->desk);
        request->lookup = LOOKUP_AT_DESK;
        session->at_desk.fd = request->channel->fd;
        session->at_desk.unique = request->in->unique;
    } else if (!lookup_desk_is_staffed(&session->desk) ||
               thread_clock() - request->lookup_began > LINE_NS) {
        request->lookup = LOOKUP_ALONE;
    }
}

static bool take_request(struct session *session, uint64_t unique)
{
    return atomic_compare_exchange_strong(&session->at_desk.unique, &unique, 0);
}

static void answer(struct request *request)
{
    request->follow_up = NULL;
    request_send(request, 0, NULL, 0);
}

static void wait_at_desk(struct request *request)
{
    struct session *const session = request->session;
    const bool is_late = thread_clock() - request->lookup_began > LOOKUP_PATIENCE_NS;
    if (session->at_desk.unique == request->in->unique && lookup_desk_is_busy(&session->desk) &&
        !is_late)
        return;
    if (!take_request(session, request->in->unique)) {
        request->follow_up = NULL; /* a worker has answered it */
        return;
    }

    const bool found = session->desk.order.found;
    lookup_desk_leave(&session->desk);
    if (found || is_late)
        answer(request);
    else /* The helper may have left, or the file may take a search or another mount. */
        request->lookup = LOOKUP_ALONE;
}

void self_lookup_and_answer(struct request *request)
{
    if (request->lookup == LOOKUP_NEW) {
        if (!lookup_errand_may_succeed(request->session)) {
            answer(request);
            return;
        }
        request->lookup = LOOKUP_IN_LINE;
        request->lookup_began = thread_clock();
    }
    if (request->lookup == LOOKUP_IN_LINE)
        get_in_line(request);
    if (request->lookup == LOOKUP_AT_DESK)
        wait_at_desk(request);
    if (request->lookup == LOOKUP_ALONE && step_alone(request))
        answer(request);
}

void self_lookup_hasten(struct session *session)
{
    struct fuse_out_header reply = {sizeof reply, 0, session->at_desk.unique};
    if (!reply.unique || lookup_desk_is_busy(&session->desk) || !session->desk.order.found ||
        !take_request(session, reply.unique))
        return;
    const int fd = session->at_desk.fd;
    lookup_desk_leave(&session->desk);
    (void)channel_write(fd, &(struct iovec){&reply, sizeof reply}, 1);
}

bool self_lookup_reconnect(struct request *request)
{
    const struct inode *const inode = request->claimed[0];

    /* The kernel finds a directory's name by itself. */
    return request->session->checks_nameless || !inode || S_ISDIR(inode_mode(inode)) ||
           !lookup_errand_may_succeed(request->session) || step_alone(request);
}

void self_lookup_hint(struct session *session, const struct inode *dir, struct name name)
{
    if (session->has_paths && !pthread_mutex_trylock(&session->paths_lock)) {
        paths_hint(&session->paths, dir, name);
        pthread_mutex_unlock(&session->paths_lock);
    }
}
