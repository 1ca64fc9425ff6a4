#include "fs/fuse/mappings.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/map.h"
#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/file.h"
#include "fs/core/inode.h"
#include "fs/core/inode_node.h"
#include "fs/core/known.h"
#include "fs/fuse/caller_state.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/invalidation.h"
#include "fs/fuse/notifier.h"

/* A sweep, or a look at the caller, may be waiting for the very READ that waits for it. */
#define HOLD_NS 100000000
#define LOOK_NS NSEC_PER_SEC

/* The pages of a READ that is held back. They are locked, so a sweep goes around them. */
struct held_read {
    uint64_t id, start, end;
};

struct mappings {
    pthread_t thread;
    bool started;
    sem_t summons;
    atomic_bool summoned, stopping;
    _Atomic uint64_t exposed; /* bytes, as far as is known: too many rather than too few */

    pthread_mutex_t lock; /* a leaf; for the rest, and for changing exposed */
    uint64_t sweeping;    /* the part of exposed that the sweep in progress will end */
    struct map files;     /* node id -> 0 for its holes, or 1 + the offset to sweep all from */
    struct held_read held;
};

static void summon(struct mappings *mappings)
{
    if (!atomic_exchange(&mappings->summoned, true))
        sem_post(&mappings->summons);
}

/* Without memory a file is left out, and the reserve has to take its pages. */
static void add_file(struct array *invalidations, struct inode *inode, const struct map_slot *file,
                     struct held_read held)
{
    if (file->number) {
        (void)invalidation_add_range(invalidations, inode, file->number - 1, UINT64_MAX);
        (void)invalidation_add_range(invalidations, inode, 0, file->number - 1);
        return;
    }
    if (held.id != file->key)
        held = (struct held_read){0};
    for (uint64_t start, end = 0; file_next_cached_hole(inode, &start, &end);) {
        (void)invalidation_add_range(invalidations, inode, start, MIN(end, held.start));
        (void)invalidation_add_range(invalidations, inode, MAX(start, held.end), end);
    }
}

static void sweep(struct session *session)
{
    struct mappings *const mappings = session->mappings;
    pthread_mutex_lock(&mappings->lock);
    struct map files = mappings->files;
    const struct held_read held = mappings->held;
    mappings->files = (struct map){0};
    mappings->held = (struct held_read){0};
    mappings->sweeping = mappings->exposed;
    pthread_mutex_unlock(&mappings->lock);

    struct array invalidations = {0};
    for (size_t i = 0; i < files.capacity; i++) {
        const struct map_slot *const file = &files.slots[i];
        struct inode *const inode = file->key ? export_recall(session->fs, file->key) : NULL;
        if (inode) {
            add_file(&invalidations, inode, file, held);
            inode_put(session->fs, inode);
        }
    }
    map_free(&files);
    (void)notifier_send(session, &invalidations);
    invalidation_free(session->fs, &invalidations);

    pthread_mutex_lock(&mappings->lock);
    mappings->exposed -= mappings->sweeping;
    mappings->sweeping = 0;
    pthread_mutex_unlock(&mappings->lock);
    session_retry(session);
}

static void *sweep_when_summoned(void *argument)
{
    struct session *const session = argument;
    struct mappings *const mappings = session->mappings;
    while (!mappings->stopping) {
        if (!sem_wait(&mappings->summons) && atomic_exchange(&mappings->summoned, false))
            sweep(session);
    }
    return NULL;
}

int mappings_start(struct session *session)
{
    struct mappings *const mappings = session->mappings = malloc(sizeof *mappings);
    if (!mappings)
        return -ENOMEM;
    *mappings = (struct mappings){.lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&mappings->summons, 0, 0);
    const int rc = thread_start(&mappings->thread, "rcufs-sweep", sweep_when_summoned, session);
    mappings->started = !rc;
    return rc;
}

void mappings_stop(struct session *session)
{
    struct mappings *const mappings = session->mappings;
    if (!mappings || !mappings->started)
        return;
    mappings->stopping = true;
    sem_post(&mappings->summons);
    pthread_join(mappings->thread, NULL);
}

void mappings_free(struct session *session)
{
    if (session->mappings)
        map_free(&session->mappings->files);
    free(session->mappings);
    session->mappings = NULL;
}

void mappings_review(struct session *session)
{
    struct mappings *const mappings = session->mappings;
    if (!mappings || !atomic_load_explicit(&mappings->exposed, memory_order_relaxed))
        return;
    const struct fs_room room = fs_room(session->fs, false);
    if (mappings->exposed > room.certain + room.reserve / 4)
        summon(mappings);
}

void mappings_expose(struct session *session, const struct inode *inode, uint64_t bytes)
{
    struct mappings *const mappings = session->mappings;
    if (!mappings || !bytes)
        return;
    pthread_mutex_lock(&mappings->lock);
    if (map_at(&mappings->files, session_node_id(session, inode)))
        mappings->exposed += bytes;
    pthread_mutex_unlock(&mappings->lock);
    mappings_review(session);
}

void mappings_drop_pages(struct session *session, const struct inode *inode, uint64_t offset)
{
    struct mappings *const mappings = session->mappings;
    if (!mappings)
        return;
    pthread_mutex_lock(&mappings->lock);
    struct map_slot *const file = map_at(&mappings->files, session_node_id(session, inode));
    if (file)
        file->number = 1 + offset;
    pthread_mutex_unlock(&mappings->lock);
    summon(mappings);
}

void mappings_note_writeback(struct session *session, struct inode *inode, uint64_t offset,
                             struct data_cost cost)
{
    struct mappings *const mappings = session->mappings;
    export_mark(inode, CACHE_WROTE_BACK);
    if (mappings && cost.holes) {
        pthread_mutex_lock(&mappings->lock);
        mappings->sweeping -= MIN(mappings->sweeping, cost.holes);
        mappings->exposed -= MIN(mappings->exposed, cost.holes);
        pthread_mutex_unlock(&mappings->lock);
    }

    /* Clean pages go fast, so starting ahead of the writer heads it off. */
    const struct fs_room room = fs_room(session->fs, false);
    if (cost.copies > room.certain)
        mappings_drop_pages(session, inode, offset + room.reserve / 2);
}

struct look {
    struct errand errand;
    pid_t thread;
    struct file_span span;
    int may_store;
};

static void look_at_caller(struct errand *errand)
{
    struct look *const look = (struct look *)errand;
    look->may_store = caller_state_may_store(look->thread, &look->span);
}

/* As caller_state_may_store(), or -EWOULDWAIT. */
static int may_store(struct request *request, const struct inode *inode, uint64_t offset,
                     size_t size)
{
    const pid_t thread = session_caller(request->session, request->in);
    if (!thread)
        return -ESRCH;
    if (!request->queued)
        return -EWOULDWAIT;
    struct look *look = (struct look *)request->errand;
    if (!look) {
        if (!(look = malloc(sizeof *look)))
            return -ENOMEM;
        *look = (struct look){.thread = thread,
                              .span = {request->session->mount.device, inode_node(inode)->ino,
                                       offset, offset + size}};
        if (!errand_start(request->session, &look->errand, look_at_caller))
            return -EAGAIN;
        request->errand = &look->errand;
    }
    if (look->errand.done)
        return look->may_store;
    /* A page fault holds the lock that the errand needs, and read(2) does not. */
    return thread_clock() - look->errand.began > LOOK_NS ? 1 : -EWOULDWAIT;
}

/* Returns whether the READ should go on waiting for a sweep. */
static bool awaits_sweep(struct request *request, uint64_t offset, size_t size)
{
    struct mappings *const mappings = request->session->mappings;
    if (!mappings->exposed || mappings->stopping)
        return false;
    if (request->held_until)
        return thread_clock() < request->held_until;

    request->held_until = thread_clock() + HOLD_NS;
    pthread_mutex_lock(&mappings->lock);
    mappings->held = (struct held_read){request->in->nodeid, offset, offset + size};
    pthread_mutex_unlock(&mappings->lock);
    summon(mappings);
    return true;
}

/* Returns 0 to serve the READ, an error to refuse it, or else what it has to wait for. */
static int judge(struct request *request, struct inode *inode, uint64_t offset, size_t size)
{
    struct fs *const fs = request->session->fs;
    const uint64_t exposed = request->session->mappings->exposed;
    if (fs_room(fs, false).certain >= exposed + size)
        return 0;

    /* A mapping that only loads from shared blocks needs no room, and most of them only load. */
    const struct fs_room room = fs_room(fs, true);
    /* With the writeback cache, every file sends pages, and each is stored whatever it costs. */
    const bool has_stored = request->session->config.writeback
                                ? room.space < -(int64_t)room.reserve
                                : export_has_mark(inode, CACHE_WROTE_BACK);
    const struct data_cost cost = file_cost(inode, offset, size);
    const uint64_t need = cost.holes + (has_stored ? cost.copies : 0);
    if (!need || room.certain >= exposed + need)
        return 0;

    const int verdict = may_store(request, inode, offset, size);
    if (verdict == -EWOULDWAIT)
        return WAIT_RETRY;
    if (verdict < 0 ? !has_stored : !verdict)
        return 0;
    if (room.space < (int64_t)need)
        return -ENOSPC;
    if (awaits_sweep(request, offset, size))
        return WAIT_RETRY;
    /*
     * A slow sweep must not let the mapping run ahead. After a refusal the kernel asks for the one
     * page that the fault needs, and the reserve has room for many of those.
     */
    if (exposed && size > (size_t)getpagesize() && exposed + need > room.certain + room.reserve / 2)
        return -EAGAIN;
    if (room.certain >= need)
        return 0;
    /* Only the budget is short, and the evictor may yet make room. */
    return request->may_block ? file_wait(fs, &(struct progress){0}) : WAIT_DATA;
}

bool mappings_admit(fuse_req_t req, struct inode *inode, uint64_t offset, size_t size)
{
    struct request *const request = request_current();
    const int verdict = request->session->mappings ? judge(request, inode, offset, size) : 0;
    if (verdict < 0)
        request_reply(req, verdict);
    else if (verdict)
        request_wait(req, (enum request_wait)verdict);
    return !verdict;
}

static int add_whole_file(void *invalidations, struct inode *inode)
{
    return invalidation_add_inode(invalidations, inode, true);
}

void mappings_flush(struct session *session)
{
    struct pollfd connection = {.fd = session->connection};
    if (session->config.outlasts && !poll(&connection, 1, 0)) {
        struct array invalidations = {0};
        (void)known_visit_files(session->fs, add_whole_file, &invalidations);
        (void)notifier_send(session, &invalidations);
        invalidation_free(session->fs, &invalidations);
    }
    drain_wait(session);
}
