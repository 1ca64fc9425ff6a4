#include "fs/fuse/purge.h"

#include <fcntl.h>

#include "base/host/host.h"
#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/mappings.h"
#include "fs/fuse/notifier.h"

/* Without /proc, the notifier is taken to be waiting for the writer's page after this long. */
#define UNSEEN_NS 20000000
#define PATIENCE_NS NSEC_PER_SEC

static const struct fuse_write_in *write_of(const struct request *request)
{
    return (const void *)(request->in + 1);
}

static bool is_direct(const struct request *request)
{
    return write_of(request)->flags & O_DIRECT;
}

/* What was stored before a failure is a short count. */
static void answer(struct request *request)
{
    struct fuse_write_out stored = {.size = (uint32_t)request->progress.done};
    const int rc = stored.size ? 0 : request->failure;
    request->follow_up = NULL;
    request_send(request, rc, &(struct iovec){&stored, sizeof stored}, !rc);
}

/* A page that was prefetched during a direct write may hold the bytes from before it. */
static bool leaves_stale_pages(const struct request *request, int rc)
{
    if (write_of(request)->write_flags & FUSE_WRITE_CACHE)
        return false; /* mappings.h deals with those */
    if (!is_direct(request))
        return rc != 0;
    return !request->session->drops_overwritten_pages &&
           export_has_mark(request->claimed[0], CACHE_PREFETCHED);
}

static struct errand *start(const struct request *request)
{
    struct session *const session = request->session;
    const struct fuse_write_in *const write = write_of(request);
    const uint64_t kept = is_direct(request) ? 0 : request->progress.done;
    struct inode *const inode = session_inode(session, request->in->nodeid);
    headroom_release(&session->headroom);
    struct errand *const errand =
        notifier_drop_pages(session, inode, write->offset + kept, write->offset + write->size, 0);
    /* Without a new thread the pages can go only after the answer. */
    if (!errand)
        mappings_drop_pages(session, inode, write->offset + kept);
    return errand;
}

/* It has to be seen asleep twice in a row, since other locks can hold it up for a moment. */
static bool waits_for_writer(struct page_drop *purge)
{
    const pid_t sender = purge->sender;
    if (!sender)
        return false;
    const int blocked = host_is_blocked(sender);
    if (blocked < 0)
        return thread_clock() - purge->errand.began > UNSEEN_NS;
    const bool was_blocked = purge->was_blocked;
    purge->was_blocked = blocked;
    return was_blocked && purge->was_blocked;
}

static void purge_step(struct request *request)
{
    if (!request->queued)
        return;
    if (!request->errand)
        request->errand = start(request);

    struct page_drop *const purge = (struct page_drop *)request->errand;
    if (!purge || purge->errand.done || thread_clock() - purge->errand.began > PATIENCE_NS ||
        (!is_direct(request) && waits_for_writer(purge)))
        answer(request);
}

void purge_answer(struct request *request, int rc)
{
    request->failure = rc;
    attribute_cache_settle_change(request, request->progress.done ? 0 : rc);
    if (request->session->has_errands && leaves_stale_pages(request, rc))
        request->follow_up = purge_step;
    else
        answer(request);
}
