#include "fs/fuse/transport/loop.h"

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/tsan.h"
#include "fs/fuse/dispatch.h"
#include "fs/fuse/self_lookup.h"
#include "fs/fuse/transport/autogroup.h"
#include "fs/fuse/transport/colocation.h"
#include "fs/fuse/transport/optional.h"
#include "fs/fuse/transport/poller.h"

#define TICK_NS 4000000
#define BACKLOG_RUN 32 /* requests in a row that were there before the worker looked */
#define AWAKE_RUN 64   /* requests without a sleep, after which the poller is disconnected */
#define MISSES_MAX 3   /* spins in a row that found nothing, after which spinning stops */

/* A yield this long has given the CPU to a task that keeps it. Sleepers get it back sooner. */
#define CROWDED_NS 1000000
#define RESPITE_MIN_NS UINT64_C(2000000)
#define RESPITE_MAX_NS UINT64_C(1000000000)

struct worker {
    alignas(CPU_LINE) struct loop *loop;
    unsigned index;
    pthread_t thread;
    sem_t summons;
    const struct channel *channel;
    struct poller poller;
    char *buffer, *scratch;

    /* For the governor. */
    _Atomic uint64_t steps;   /* odd while it serves a request */
    _Atomic uint64_t callers; /* a bit for each thread that it has served in this tick */
    _Atomic pid_t last_caller;
    atomic_bool backlog;
    uint64_t steps_seen;

    unsigned run, awake, misses;
    uint64_t respite, respite_until; /* no spinning until then */
};

struct loop {
    struct session *session;
    struct wait_queue *waiting;
    struct prefetch *prefetch; /* or NULL */
    int stop;
    unsigned cpus, threads;
    atomic_uint count;   /* of workers started; one more than threads if there is a colocated one */
    uint64_t spin;       /* nanoseconds */
    atomic_uint on_duty; /* 0 while the colocated worker is */
    atomic_bool ticking, stopping;
    bool colocates;
    atomic_bool shares_cpu; /* the first worker is on its caller's CPU, where spinning only hurts */
    sem_t alarm;            /* wakes the governor */
    pthread_t governor;
    bool governed;
    uint64_t callers_before;
    struct colocation colocation;
    struct autogroup autogroup;
    struct worker workers[];
};

static uint64_t load(const _Atomic uint64_t *word)
{
    return atomic_load_explicit(word, memory_order_relaxed);
}

static void store(_Atomic uint64_t *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_relaxed);
}

/* Serves a request if there is one. */
static bool serve(struct worker *worker)
{
    struct loop *const loop = worker->loop;
    struct fuse_in_header *const in = (struct fuse_in_header *)worker->buffer;
    _Atomic uint64_t *const reads = &loop->session->reads[worker->index].count;
    store(reads, load(reads) + 1);
    const bool got = read(worker->channel->fd, in, REQUEST_MAX) >= 0;
    if (got && drain_bytes(in))
        loop->session->mapped_begun += drain_bytes(in);
    atomic_store_explicit(reads, load(reads) + 1, memory_order_release);
    if (!got) {
        if (errno == ENODEV || errno == ECONNABORTED) {
            loop->stopping = true;
            eventfd_write(loop->stop, 1);
            eventfd_write(loop->session->ended, 1);
        }
        return false;
    }

    tsan_acquire(channel_write); /* The request may name an inode from another thread's reply. */

    /* Pairs with govern(): it sees this step, or this sees that it has stopped ticking. */
    atomic_fetch_add(&worker->steps, 1);
    if (!atomic_load(&loop->ticking) && !atomic_exchange(&loop->ticking, true))
        sem_post(&loop->alarm);
    /* The lookup helper works only while a caller waits, so a lone caller stays one. */
    const bool from_helper = in->pid && (pid_t)in->pid == loop->session->desk.pid;
    if (in->pid && !from_helper) {
        store(&worker->callers, load(&worker->callers) | UINT64_C(1) << in->pid % 64);
        atomic_store_explicit(&worker->last_caller, session_caller(loop->session, in),
                              memory_order_relaxed);
    }

    struct request request = {.session = loop->session,
                              .channel = worker->channel,
                              .in = in,
                              .scratch = worker->scratch,
                              .arrival = thread_clock()};
    const bool held =
        in->opcode == FUSE_READ && loop->prefetch && prefetch_take(loop->prefetch, &request);
    if (!held && dispatch(&request))
        wait_queue_add(loop->waiting, &request);
    if (from_helper)
        self_lookup_hasten(loop->session);
    store(&worker->steps, load(&worker->steps) + 1);
    if (++worker->awake == AWAKE_RUN)
        poller_disconnect(&worker->poller);
    return true;
}

static void note_crowding(struct worker *worker, uint64_t now)
{
    const bool again = now - worker->respite_until < 4 * RESPITE_MIN_NS;
    worker->respite = again ? MIN(4 * worker->respite, RESPITE_MAX_NS) : RESPITE_MIN_NS;
    worker->respite_until = now + worker->respite;
}

/*
 * If the idle-class worker has a request to finish, moves it to this CPU and returns true, so that
 * the caller sleeps. A group's weight goes to the CPUs where its other threads run, and anywhere
 * else a hog would starve that worker.
 */
static bool make_way(struct loop *loop)
{
    const _Atomic uint64_t *const steps = &loop->workers[loop->threads].steps;
    if (loop->count <= loop->threads || !(load(steps) & 1))
        return false;
    if (loop->on_duty) {
        colocation_lend_cpu(&loop->colocation);
        /* It may have finished and gone to rest while it was being moved. */
        if (!(load(steps) & 1))
            colocation_return_cpu(&loop->colocation);
    }
    return true;
}

/* Returns whether it has served a request. */
static bool spin(struct worker *worker)
{
    const struct loop *const loop = worker->loop;
    const uint64_t start = thread_clock();
    if (make_way(worker->loop) || worker->misses == MISSES_MAX || start < worker->respite_until ||
        atomic_load_explicit(&loop->shares_cpu, memory_order_relaxed))
        return false;

    for (uint64_t before = start; before - start < loop->spin;) {
        sched_yield();
        const uint64_t now = thread_clock();
        if (now - before > CROWDED_NS)
            note_crowding(worker, now);
        if (serve(worker)) {
            worker->misses = 0;
            return true;
        }
        before = now;
    }
    worker->misses++;
    return false;
}

static void sleep_on_duty(struct worker *worker)
{
    const uint64_t start = thread_clock();
    poller_wait(&worker->poller);
    worker->awake = 0;
    if (worker->misses == MISSES_MAX && thread_clock() - start < worker->loop->spin)
        worker->misses--;
}

/* Workers that share a channel pass its locks from CPU to CPU, in the kernel and in libfuse. */
static const struct channel *channel_for_worker(struct session *session, unsigned index)
{
    struct channel *const channel = &session->channels[index];
    if (channel->fuse)
        return channel;

    /* Each takes a descriptor and a thread-specific key, which a host program may be short of. */
    const bool wanted = session->config.daemon && !session->config.debug;
    const int fd = wanted ? optional_descriptor(session_clone_connection(session)) : -1;
    if (fd < 0)
        return &session->channels[0];
    if (dispatch_open(channel, session, fd)) {
        close(fd);
        return &session->channels[0];
    }

    /* libfuse serves nothing before an INIT. The kernel ignores a second reply to it. */
    struct greeting greeting = session->greeting;
    struct request replay = {.session = session,
                             .channel = channel,
                             .in = &greeting.header,
                             .begun = true,
                             .type = FUSE_INIT};
    (void)dispatch(&replay);
    if (replay.greeted)
        return channel;
    channel_close(channel);
    return &session->channels[0];
}

static void rest(struct worker *worker)
{
    poller_disconnect(&worker->poller);
    sem_wait(&worker->summons);
    if (!worker->loop->stopping)
        worker->channel = channel_for_worker(worker->loop->session, worker->index);
}

static void *work(void *argument)
{
    struct worker *const worker = argument;
    struct loop *const loop = worker->loop;

    /* One wake-up may stand for many requests, so nobody rests before the queue is empty. */
    while (!loop->stopping) {
        if (serve(worker)) {
            if (++worker->run % BACKLOG_RUN == 0)
                atomic_store_explicit(&worker->backlog, true, memory_order_relaxed);
            continue;
        }
        worker->run = 0;
        if (worker->index >= atomic_load_explicit(&loop->on_duty, memory_order_relaxed))
            rest(worker);
        else if (!spin(worker))
            sleep_on_duty(worker);
    }
    return NULL;
}

/*
 * On its caller's CPU it runs only when the caller waits, so it has no need to spin. It sleeps in
 * poll(2) because it must not use up a wake-up that is meant for a worker on duty.
 */
static void *work_colocated(void *argument)
{
    struct worker *const worker = argument;
    struct loop *const loop = worker->loop;
    struct pollfd fds[] = {{loop->session->connection, POLLIN, 0}, {loop->stop, POLLIN, 0}};
    while (!loop->stopping) {
        if (atomic_load_explicit(&loop->on_duty, memory_order_relaxed)) {
            colocation_return_cpu(&loop->colocation);
            sem_wait(&worker->summons);
        } else if (!serve(worker)) {
            (void)poll(fds, 2, -1);
        }
    }
    return NULL;
}

/* Sets how many are on duty. Returns false if nothing has happened since the last time. */
static bool review(struct loop *loop)
{
    const unsigned before = loop->on_duty;
    uint64_t callers = 0;
    uint64_t requests = 0;
    pid_t caller = 0;
    unsigned stalled = 0;
    unsigned behind = 0;
    bool active = false;

    for (unsigned i = 0; i < loop->count; i++) {
        struct worker *const worker = &loop->workers[i];
        const uint64_t steps = atomic_load(&worker->steps);
        if (steps == worker->steps_seen) {
            stalled += steps & 1;
            continue;
        }
        active = true;
        requests += (steps - worker->steps_seen) / 2;
        worker->steps_seen = steps;
        caller = worker->last_caller;
        callers |= atomic_exchange(&worker->callers, 0);
        behind += atomic_exchange(&worker->backlog, false);
    }

    if (caller && loop->spin && loop->session->config.daemon)
        autogroup_review(&loop->autogroup, caller);

    /* A caller counts from its second tick, or a run of short commands would look like a crowd. */
    const unsigned steady = (unsigned)__builtin_popcountll(callers & loop->callers_before);
    loop->callers_before = callers;
    unsigned wanted = MIN(MAX(steady, 1), loop->cpus);
    if (behind && behind >= before)
        wanted = MAX(wanted, MIN(2 * before, loop->cpus));
    if (active && wanted < before)
        wanted = before - 1;
    wanted = MIN(MAX(wanted, stalled + 1), loop->threads);
    const struct tick tick = {requests, wanted == 1 ? caller : 0, stalled > 0};
    const enum follower follower =
        loop->colocates ? colocation_review(&loop->colocation, &tick) : FOLLOWER_NONE;
    if (follower == FOLLOWER_IDLE)
        wanted = 0;

    loop->shares_cpu = follower == FOLLOWER_NORMAL;
    loop->on_duty = wanted;
    if (before && !wanted)
        sem_post(&loop->workers[loop->threads].summons);
    for (unsigned i = before; i < wanted; i++)
        sem_post(&loop->workers[i].summons);
    return active || stalled;
}

static void *govern(void *argument)
{
    struct loop *const loop = argument;
    while (!sem_wait(&loop->alarm) || errno == EINTR) {
        do {
            if (loop->stopping)
                return NULL;
            const struct timespec until = thread_timespec(thread_clock() + TICK_NS);
            sem_clockwait(&loop->alarm, CLOCK_MONOTONIC, &until);
        } while (review(loop));

        loop->ticking = false;
        if ((review(loop) && !atomic_exchange(&loop->ticking, true)) || loop->stopping)
            sem_post(&loop->alarm);
    }
    return NULL;
}

static unsigned usable_cpus(const struct session_config *config)
{
    cpu_set_t allowed;
    const unsigned cpus = sched_getaffinity(0, sizeof allowed, &allowed)
                              ? SESSION_THREADS_MAX
                              : (unsigned)CPU_COUNT(&allowed);
    return MIN(config->cpus ? MIN(cpus, config->cpus) : cpus, SESSION_THREADS_MAX);
}

static int add_worker(struct loop *loop)
{
    struct worker *const worker = &loop->workers[loop->count];
    *worker = (struct worker){.loop = loop,
                              .index = loop->count,
                              .channel = loop->session->channels,
                              .poller = {loop->session->connection, loop->stop, .epoll = -1},
                              .buffer = malloc(REQUEST_MAX),
                              .scratch = malloc(TRANSFER_MAX),
                              .respite = RESPITE_MIN_NS};
    sem_init(&worker->summons, 0, 0);
    int rc = -ENOMEM;
    if (worker->buffer && worker->scratch)
        rc = worker->index < loop->threads
                 ? thread_start(&worker->thread, "rcufs-worker", work, worker)
                 : thread_start(&worker->thread, "rcufs-colocated", work_colocated, worker);
    if (rc) {
        free(worker->buffer);
        free(worker->scratch);
    } else {
        loop->count++;
    }
    return rc;
}

static int prepare_colocation(struct loop *loop)
{
    const struct session *const session = loop->session;
    const bool needs_group =
        session->config.colocate != COLOCATE_ALWAYS && !colocation_is_reversible();
    struct colocation *const colocation = &loop->colocation;
    colocation->autogroup = needs_group ? &loop->autogroup : NULL;
    colocation->connection = session->connection;
    colocation->has_idle_worker = !needs_group || autogroup_may_isolate();
    const int rc = colocation->has_idle_worker ? add_worker(loop) : 0;
    colocation->threads[FOLLOWER_IDLE] = loop->workers[loop->count - 1].thread;
    colocation->threads[FOLLOWER_NORMAL] = loop->workers[0].thread;
    loop->colocates = !rc;
    return rc;
}

int loop_start(struct session *session, struct wait_queue *waiting, struct prefetch *prefetch,
               struct loop **out)
{
    const struct session_config *const config = &session->config;
    const unsigned cpus = usable_cpus(config);
    const unsigned threads = config->threads ? config->threads : MAX(cpus, 2);

    struct loop *const loop =
        aligned_alloc(CPU_LINE, sizeof *loop + (threads + 1) * sizeof *loop->workers);
    if (!loop)
        return -ENOMEM;
    /* On one CPU a spinner could only delay the caller that it is waiting for. */
    *loop = (struct loop){.session = session,
                          .waiting = waiting,
                          .prefetch = prefetch,
                          .cpus = cpus,
                          .threads = threads,
                          .spin = cpus > 1 ? config->spin * UINT64_C(1000) : 0,
                          .on_duty = 1};
    sem_init(&loop->alarm, 0, 0);
    session->threads = threads;
    *out = loop;

    loop->stop = eventfd(0, EFD_CLOEXEC);
    int rc = loop->stop < 0 ? -errno : 0;
    while (!rc && loop->count < threads)
        rc = add_worker(loop);
    if (!rc && threads > 1 && cpus > 1 && config->colocate && sched_getscheduler(0) == SCHED_OTHER)
        rc = prepare_colocation(loop);
    if (!rc && threads > 1) {
        rc = thread_start(&loop->governor, "rcufs-governor", govern, loop);
        loop->governed = !rc;
    }
    return rc;
}

void loop_stop(struct loop *loop)
{
    loop->stopping = true;
    sem_post(&loop->alarm);
    if (loop->governed)
        pthread_join(loop->governor, NULL);
    colocation_end(&loop->colocation);

    eventfd_write(loop->stop, 1);
    for (unsigned i = 0; i < loop->count; i++)
        sem_post(&loop->workers[i].summons);
    for (unsigned i = 0; i < loop->count; i++) {
        pthread_join(loop->workers[i].thread, NULL);
        fd_close(&loop->workers[i].poller.epoll);
        free(loop->workers[i].buffer);
        free(loop->workers[i].scratch);
    }
    fd_close(&loop->stop);
    free(loop);
}
