#include "fs/fuse/request.h"

#include <errno.h>

#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/super.h"

/* A writer can take the headroom back between two attempts. */
#define SHORTAGES_MAX 8

static _Thread_local struct request *current;

void request_handle(struct request *request)
{
    current = request;
    fuse_session_process_buf(request->channel->fuse,
                             &(struct fuse_buf){.size = request->in->len, .mem = request->in});
    current = NULL;
}

struct request *request_current(void)
{
    return current;
}

void request_finish(struct request *request)
{
    if (!request || !request->arrival)
        return;
    const struct session *const session = request->session;
    atomic_fetch_add_explicit(
        &session->counts[cpu_slot(session->count_slots)].types[request->type].nanoseconds,
        thread_clock() - request->arrival, memory_order_relaxed);
    request->arrival = 0;
}

void request_wait(fuse_req_t req, enum request_wait wait)
{
    current->wait = wait;
    fuse_reply_none(req);
}

bool request_seek_memory(struct request *request)
{
    if (request->shortages == SHORTAGES_MAX)
        return false;
    if (!request->shortages++)
        store_conserve(&request->session->fs->store);
    headroom_release(&request->session->headroom);
    request->failure = 0;
    request->wait = WAIT_RETRY;
    return true;
}

bool request_defer(fuse_req_t req, int rc)
{
    if (rc == -ENOMEM && request_seek_memory(current)) {
        request_wait(req, WAIT_RETRY);
        return true;
    }
    if (rc == -EWOULDWAIT || (rc == -ENOSPC && !current->last_try)) {
        request_wait(req, rc == -EWOULDWAIT ? WAIT_DATA : WAIT_SPACE);
        return true;
    }
    if (rc == -ENOSPC)
        fs_note_refusal(current->session->fs);
    return false;
}

void request_reply(fuse_req_t req, int rc)
{
    if (!request_defer(req, rc))
        fuse_reply_err(req, -rc);
}

void request_send(struct request *request, int rc, const struct iovec *parts, unsigned count)
{
    struct fuse_out_header header = {sizeof header, rc, request->in->unique};
    struct iovec all[1 + REQUEST_PARTS_MAX];
    all[0] = (struct iovec){&header, sizeof header};
    for (unsigned i = 0; i < count; i++)
        header.len += (uint32_t)(all[1 + i] = parts[i]).iov_len;
    request_finish(request);
    /* This fails only if the request or the connection is gone. */
    (void)channel_write(request->channel->fd, all, 1 + (int)count);
}
