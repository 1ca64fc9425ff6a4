/*
 * Requests that would have had to wait, each with its own copy of the message.
 *
 * One thread retries those that wait for a gate or for space. Under a memory budget a few more do
 * the blocking work for cold data, so that a slow disk delays neither the workers nor that thread.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <urcu/list.h>

#include "dcache/percpu/thread.h"
#include "fs/core/file.h"
#include "fs/core/kernel.h"
#include "fs/fuse/internal.h"

#define COLD_THREADS 4
#define PARKED_MAX ((size_t)32 << 20)
#define RETRY_NS 250000
#define SPACE_WAIT_NS 200000000
#define SPACE_WAIT_AGAIN_NS 40000000 /* for files that have outlasted one wait, and so are open */

struct parked {
    struct cds_list_head link;
    struct request request;
    size_t size;
    uint64_t message[];
};

struct queue {
    struct cds_list_head requests;
    pthread_cond_t filled;
};

struct attendant {
    struct parking *parking;
    struct queue *queue;
    pthread_t thread;
    char *scratch;
};

struct parking {
    pthread_mutex_t lock; /* a leaf */
    struct queue timed, cold;
    size_t bytes;
    _Atomic uint64_t removals_awaited; /* kernel_removals() when a wait last ran out */
    bool stopping;
    unsigned count;
    struct attendant attendants[1 + COLD_THREADS];
};

/* Only an attempt that begins after the last reason to wait has gone can fail for good. */
static void judge_space(struct request *request)
{
    const struct session *const session = request->session;
    const uint64_t now = thread_clock();
    const uint64_t removals = kernel_removals(session->fs);
    if (session->long_forgets)
        request->space_until = now + SPACE_WAIT_NS;
    else if (!request->space_until)
        request->space_until =
            now +
            (removals == session->parking->removals_awaited ? SPACE_WAIT_AGAIN_NS : SPACE_WAIT_NS);
    if (!request->removals)
        request->removals = removals;
    if (now >= request->space_until)
        session->parking->removals_awaited = request->removals;
    request->last_try = now >= request->space_until || !kernel_owes_space(session->fs);
    request->failure = 0;
}

static void retry(struct request *request)
{
    if (request->wait == WAIT_SPACE)
        judge_space(request);
    else if (request->wait == WAIT_DATA && request->in->opcode != FUSE_READ)
        request->failure = file_wait(request->session->fs, &request->progress);
    request->may_block = request->wait == WAIT_DATA;
    request_attempt(request);
}

static void doze(void)
{
    nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
}

/* Context: the lock. */
static void enqueue(struct parking *parking, struct parked *parked)
{
    struct queue *const queue =
        parked->request.wait == WAIT_DATA ? &parking->cold : &parking->timed;
    cds_list_add_tail(&parked->link, &queue->requests);
    pthread_cond_signal(&queue->filled);
}

static bool park(struct parking *parking, const struct request *request)
{
    const size_t size = sizeof(struct parked) + request->in->len;
    struct parked *const parked = malloc(size);
    if (!parked)
        return false;
    parked->request = *request;
    parked->request.in = memcpy(parked->message, request->in, request->in->len);
    parked->size = size;

    pthread_mutex_lock(&parking->lock);
    /* Small requests are bounded by the number of threads that wait for them. */
    const bool fits = size < 8192 || parking->bytes + size <= PARKED_MAX;
    if (fits) {
        parking->bytes += size;
        enqueue(parking, parked);
    }
    pthread_mutex_unlock(&parking->lock);
    if (!fits)
        free(parked);
    return fits;
}

void parking_add(struct parking *parking, struct request *request)
{
    if (request->wait == WAIT_SPACE && !kernel_owes_space(request->session->fs))
        retry(request);
    while (request->wait && !park(parking, request)) {
        if (request->wait != WAIT_DATA)
            doze();
        retry(request);
    }
}

static struct parked *pop(struct cds_list_head *requests)
{
    struct cds_list_head *const first = requests->next;
    if (first == requests)
        return NULL;
    requests->next = first->next;
    first->next->prev = requests;
    return cds_list_entry(first, struct parked, link);
}

/* Context: the lock, which this drops meanwhile. */
static void attend(struct attendant *attendant, struct parked *parked)
{
    struct parking *const parking = attendant->parking;

    pthread_mutex_unlock(&parking->lock);
    parked->request.scratch = attendant->scratch;
    do
        retry(&parked->request);
    while (parked->request.wait == WAIT_DATA && attendant->queue == &parking->cold);
    pthread_mutex_lock(&parking->lock);

    if (parked->request.wait) {
        enqueue(parking, parked);
    } else {
        parking->bytes -= parked->size;
        free(parked);
    }
}

static void *run(void *argument)
{
    struct attendant *const attendant = argument;
    struct parking *const parking = attendant->parking;
    struct queue *const queue = attendant->queue;

    pthread_mutex_lock(&parking->lock);
    while (!parking->stopping) {
        if (cds_list_empty(&queue->requests)) {
            pthread_cond_wait(&queue->filled, &parking->lock);
        } else if (queue == &parking->cold) {
            attend(attendant, pop(&queue->requests));
        } else {
            pthread_mutex_unlock(&parking->lock);
            doze();
            pthread_mutex_lock(&parking->lock);

            CDS_LIST_HEAD(due);
            cds_list_splice(&queue->requests, &due);
            CDS_INIT_LIST_HEAD(&queue->requests);
            for (struct parked *parked; (parked = pop(&due));)
                attend(attendant, parked);
        }
    }
    pthread_mutex_unlock(&parking->lock);
    return NULL;
}

int parking_start(struct session *session)
{
    struct parking *const parking = malloc(sizeof *parking);
    if (!parking)
        return -ENOMEM;
    *parking = (struct parking){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timed = {CDS_LIST_HEAD_INIT(parking->timed.requests), PTHREAD_COND_INITIALIZER},
        .cold = {CDS_LIST_HEAD_INIT(parking->cold.requests), PTHREAD_COND_INITIALIZER},
    };
    session->parking = parking;

    struct fs_usage usage;
    fs_usage(session->fs, &usage);
    for (; parking->count < (usage.mem ? 1 + COLD_THREADS : 1); parking->count++) {
        struct attendant *const attendant = &parking->attendants[parking->count];
        attendant->parking = parking;
        attendant->queue = parking->count ? &parking->cold : &parking->timed;
        attendant->scratch = malloc(TRANSFER_MAX);
        const int rc =
            attendant->scratch
                ? thread_start(&attendant->thread, parking->count ? "rcufs-cold" : "rcufs-retry",
                               run, attendant)
                : -ENOMEM;
        if (rc) {
            free(attendant->scratch);
            return rc;
        }
    }
    return 0;
}

void parking_stop(struct parking *parking)
{
    pthread_mutex_lock(&parking->lock);
    parking->stopping = true;
    pthread_cond_broadcast(&parking->timed.filled);
    pthread_cond_broadcast(&parking->cold.filled);
    pthread_mutex_unlock(&parking->lock);
    for (unsigned i = 0; i < parking->count; i++)
        pthread_join(parking->attendants[i].thread, NULL);

    /* The kernel does not wait for a mapping's pages, so they are stored even now. */
    for (struct parked *parked;
         (parked = pop(&parking->cold.requests)) || (parked = pop(&parking->timed.requests));) {
        parked->request.scratch = parking->attendants[0].scratch;
        while (parked->request.wait)
            retry(&parked->request);
        free(parked);
    }
    for (unsigned i = 0; i < parking->count; i++)
        free(parking->attendants[i].scratch);
    free(parking);
}
