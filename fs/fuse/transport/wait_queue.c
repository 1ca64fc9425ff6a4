#include "fs/fuse/transport/wait_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <urcu/list.h>

#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/file.h"
#include "fs/core/super.h"
#include "fs/fuse/dispatch.h"

#define COLD_THREADS 4 /* for mem=, and as many again for base= */
#define QUEUED_MAX ((size_t)32 << 20)
#define RETRY_NS 250000
#define SPACE_WAIT_NS 200000000
#define SPACE_WAIT_AGAIN_NS 40000000 /* for files that have outlasted one wait, and so are open */

struct deferral {
    struct cds_list_head link;
    struct request request;
    size_t size;
    uint64_t message[];
};

struct queue {
    struct cds_list_head requests;
    pthread_cond_t filled;
};

struct waiter {
    struct wait_queue *waiting;
    struct queue *queue;
    pthread_t thread;
    char *scratch;
};

struct wait_queue {
    struct session *session;
    pthread_mutex_t lock;           /* a leaf */
    struct queue timed, cold, base; /* a slow base directory must not hold up cold blocks */
    size_t bytes;
    _Atomic uint64_t removals_awaited; /* fs_orphans_made() when a wait last ran out */
    bool stopping;
    unsigned count;
    struct waiter waiters[1 + 2 * COLD_THREADS];
};

/* Only an attempt that begins after the last reason to wait has gone can fail for good. */
static void judge_space(struct wait_queue *waiting, struct request *request)
{
    const struct session *const session = request->session;
    fs_try_prune_snapshots(session->fs);
    const uint64_t now = thread_clock();
    const uint64_t removals = fs_orphans_made(session->fs);
    if (session->long_forgets || session->fs->freeing)
        request->space_until = now + SPACE_WAIT_NS;
    else if (!request->space_until)
        request->space_until =
            now + (removals == waiting->removals_awaited ? SPACE_WAIT_AGAIN_NS : SPACE_WAIT_NS);
    if (!request->removals)
        request->removals = removals;
    if (now >= request->space_until)
        waiting->removals_awaited = request->removals;
    request->last_try = now >= request->space_until || !fs_has_orphans(session->fs);
    request->failure = 0;
}

static void attempt(struct wait_queue *waiting, struct request *request)
{
    if (request->wait == WAIT_SPACE)
        judge_space(waiting, request);
    else if (request->wait == WAIT_DATA && request->in->opcode != FUSE_READ)
        request->failure = file_wait(request->session->fs, &request->progress);
    request->may_block = request->wait == WAIT_DATA;
    (void)dispatch(request);
}

static void retry(struct wait_queue *waiting, struct request *request)
{
    request->queued = true;
    attempt(waiting, request);
}

static struct queue *queue_for(struct wait_queue *waiting, const struct request *request)
{
    if (request->wait != WAIT_DATA)
        return &waiting->timed;
    return request->progress.on_base || !request->session->fs->store.cold ? &waiting->base
                                                                          : &waiting->cold;
}

/* Context: the lock. */
static void enqueue(struct wait_queue *waiting, struct deferral *deferral)
{
    struct queue *const queue = queue_for(waiting, &deferral->request);
    cds_list_add_tail(&deferral->link, &queue->requests);
    pthread_cond_signal(&queue->filled);
}

static bool defer(struct wait_queue *waiting, const struct request *request)
{
    const size_t size = sizeof(struct deferral) + request->in->len;
    struct deferral *const deferral = malloc(size);
    if (!deferral)
        return false;
    deferral->request = *request;
    deferral->request.in = memcpy(deferral->message, request->in, request->in->len);
    deferral->size = size;

    pthread_mutex_lock(&waiting->lock);
    /* Small and delayed requests are bounded by the number of threads that wait for them. */
    const bool fits = size < 8192 || request->delayed_until || waiting->bytes + size <= QUEUED_MAX;
    if (fits) {
        waiting->bytes += size;
        enqueue(waiting, deferral);
    }
    pthread_mutex_unlock(&waiting->lock);
    if (!fits)
        free(deferral);
    return fits;
}

void wait_queue_add(struct wait_queue *waiting, struct request *request)
{
    /* This is still a worker, so the request does not count as queued, and starts no errand. */
    if (request->wait == WAIT_SPACE && !fs_has_orphans(request->session->fs))
        attempt(waiting, request);
    while (request->wait && !defer(waiting, request)) {
        if (request->wait != WAIT_DATA)
            nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
        retry(waiting, request);
    }
}

static struct deferral *pop(struct cds_list_head *requests)
{
    struct cds_list_head *const first = requests->next;
    if (first == requests)
        return NULL;
    requests->next = first->next;
    first->next->prev = requests;
    return cds_list_entry(first, struct deferral, link);
}

/* Context: the lock, which this drops meanwhile. */
static void attend(struct waiter *waiter, struct deferral *deferral)
{
    struct wait_queue *const waiting = waiter->waiting;

    pthread_mutex_unlock(&waiting->lock);
    deferral->request.scratch = waiter->scratch;
    do
        retry(waiting, &deferral->request);
    while (deferral->request.wait == WAIT_DATA &&
           waiter->queue == queue_for(waiting, &deferral->request));
    pthread_mutex_lock(&waiting->lock);

    if (deferral->request.wait) {
        enqueue(waiting, deferral);
    } else {
        waiting->bytes -= deferral->size;
        free(deferral);
    }
}

static void *run(void *argument)
{
    struct waiter *const waiter = argument;
    struct wait_queue *const waiting = waiter->waiting;
    struct queue *const queue = waiter->queue;

    pthread_mutex_lock(&waiting->lock);
    while (!waiting->stopping) {
        if (cds_list_empty(&queue->requests)) {
            pthread_cond_wait(&queue->filled, &waiting->lock);
        } else if (queue != &waiting->timed) {
            attend(waiter, pop(&queue->requests));
        } else {
            pthread_mutex_unlock(&waiting->lock);
            const struct timespec until = thread_timespec(thread_clock() + RETRY_NS);
            (void)sem_clockwait(&waiting->session->retry, CLOCK_MONOTONIC, &until);
            pthread_mutex_lock(&waiting->lock);

            CDS_LIST_HEAD(due);
            cds_list_splice(&queue->requests, &due);
            CDS_INIT_LIST_HEAD(&queue->requests);
            for (struct deferral *deferral; (deferral = pop(&due));)
                attend(waiter, deferral);
        }
    }
    pthread_mutex_unlock(&waiting->lock);
    return NULL;
}

static int add_waiters(struct wait_queue *waiting, struct queue *queue, const char *name,
                       unsigned count)
{
    for (; count; count--, waiting->count++) {
        struct waiter *const waiter = &waiting->waiters[waiting->count];
        *waiter = (struct waiter){waiting, queue, .scratch = malloc(TRANSFER_MAX)};
        const int rc = waiter->scratch ? thread_start(&waiter->thread, name, run, waiter) : -ENOMEM;
        if (rc) {
            free(waiter->scratch);
            return rc;
        }
    }
    return 0;
}

int wait_queue_start(struct session *session, struct wait_queue **out)
{
    struct wait_queue *const waiting = malloc(sizeof *waiting);
    if (!waiting)
        return -ENOMEM;
    *waiting = (struct wait_queue){
        .session = session,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timed = {CDS_LIST_HEAD_INIT(waiting->timed.requests), PTHREAD_COND_INITIALIZER},
        .cold = {CDS_LIST_HEAD_INIT(waiting->cold.requests), PTHREAD_COND_INITIALIZER},
        .base = {CDS_LIST_HEAD_INIT(waiting->base.requests), PTHREAD_COND_INITIALIZER},
    };
    *out = waiting;

    const struct store *const store = &session->fs->store;
    int rc = add_waiters(waiting, &waiting->timed, "rcufs-retry", 1);
    if (!rc && store->cold)
        rc = add_waiters(waiting, &waiting->cold, "rcufs-cold", COLD_THREADS);
    if (!rc && store->origins)
        rc = add_waiters(waiting, &waiting->base, "rcufs-base", COLD_THREADS);
    return rc;
}

void wait_queue_stop(struct wait_queue *waiting)
{
    pthread_mutex_lock(&waiting->lock);
    waiting->stopping = true;
    pthread_cond_broadcast(&waiting->timed.filled);
    pthread_cond_broadcast(&waiting->cold.filled);
    pthread_cond_broadcast(&waiting->base.filled);
    pthread_mutex_unlock(&waiting->lock);
    for (unsigned i = 0; i < waiting->count; i++)
        pthread_join(waiting->waiters[i].thread, NULL);

    /* The kernel does not wait for a mapping's pages, so they are stored even now. */
    for (struct deferral *deferral; (deferral = pop(&waiting->cold.requests)) ||
                                    (deferral = pop(&waiting->base.requests)) ||
                                    (deferral = pop(&waiting->timed.requests));) {
        deferral->request.scratch = waiting->waiters[0].scratch;
        while (deferral->request.wait)
            retry(waiting, &deferral->request);
        free(deferral);
    }
    for (unsigned i = 0; i < waiting->count; i++)
        free(waiting->waiters[i].scratch);
    free(waiting);
}
