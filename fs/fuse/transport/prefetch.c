/* The daemon's side: the threads that attend the helpers. */
#include "fs/fuse/transport/prefetch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/file.h"
#include "fs/core/inode.h"
#include "fs/fuse/dispatch.h"
#include "fs/fuse/transport/misses.h"
#include "fs/fuse/transport/wait_queue.h"

#define SMALL_READ_BYTES (32U << 10)

/* A truncation can wait for the held READ and the helper for it, so the READ cannot wait long. */
#define HOLD_MS 20

#define ATTENDANTS_MAX 4
#define PATIENCE_MS 1000 /* after which a helper that has not answered is replaced */
#define LINGER_NS UINT64_C(3000000000)
#define REFUSAL_PAUSE_NS UINT64_C(10000000)
#define FAILURE_PAUSE_NS UINT64_C(1000000000)

struct read_message {
    struct fuse_in_header header;
    struct fuse_read_in read;
};

/* A thread and its helper process, which serve one reader at a time. */
struct attendant {
    struct prefetch *prefetch;
    pthread_t thread;
    sem_t summons;
    atomic_bool taken;    /* whoever sets it may fill in the job; the thread clears it */
    _Atomic pid_t helper; /* 0 if there is none */
    int socket;

    atomic_bool has_job; /* publishes what follows */
    bool holding;        /* false if the job is to launch the helper */
    struct prefetch_order order;
    struct request request;
    struct read_message message;
    char scratch[SMALL_READ_BYTES];
};

struct prefetch {
    struct session *session;
    struct wait_queue *waiting;
    atomic_bool stopping;
    _Atomic uint64_t paused_until;
    unsigned count;
    struct attendant attendants[ATTENDANTS_MAX];

    struct misses misses;
};

/* Returns the helper's answer, or -1 if it gives none in time. */
static int await_answer(const struct attendant *attendant, int milliseconds)
{
    bool done;
    return poll(&(struct pollfd){attendant->socket, POLLIN, 0}, 1, milliseconds) > 0 &&
                   recv(attendant->socket, &done, sizeof done, MSG_DONTWAIT) > 0
               ? done
               : -1;
}

/* Context: no READ is held, since the helper may be waiting for it. */
static void dismiss_helper(struct attendant *attendant)
{
    if (!attendant->helper)
        return;
    /* With SIGCHLD ignored, the pid of a helper that has ended may be somebody else's. */
    if (!waitpid(attendant->helper, NULL, WNOHANG) && !kill(attendant->helper, SIGKILL))
        (void)waitpid(attendant->helper, NULL, 0);
    close(attendant->socket);
    attendant->helper = 0;
}

/* A new program rather than a fork, which would keep a copy of every page of file data. */
static bool launch_helper(struct attendant *attendant)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return false;

    /* A member of the daemon's process group would keep it from calling setsid(2). */
    const pid_t helper =
        thread_spawn_self((const char *[]){PREFETCH_HELPER_NAME, NULL}, &ends[1], 1);
    close(ends[1]);
    if (!helper) {
        close(ends[0]);
        return false;
    }
    attendant->socket = ends[0];
    attendant->helper = helper;
    return await_answer(attendant, PATIENCE_MS) >= 0;
}

static void do_job(struct attendant *attendant)
{
    struct prefetch *const prefetch = attendant->prefetch;
    int answer = -1;
    if (attendant->holding) {
        if (send(attendant->socket, &attendant->order, sizeof attendant->order,
                 MSG_NOSIGNAL | MSG_DONTWAIT) > 0)
            answer = await_answer(attendant, HOLD_MS);
        if (dispatch(&attendant->request))
            wait_queue_add(prefetch->waiting, &attendant->request);
        if (answer < 0)
            answer = await_answer(attendant, PATIENCE_MS);
    } else if (launch_helper(attendant)) {
        answer = true;
    }

    if (answer <= 0)
        prefetch->paused_until = thread_clock() + (answer ? FAILURE_PAUSE_NS : REFUSAL_PAUSE_NS);
    if (answer < 0)
        dismiss_helper(attendant);
}

static void *attend(void *argument)
{
    struct attendant *const attendant = argument;
    for (;;) {
        const struct timespec until = thread_timespec(thread_clock() + LINGER_NS);
        const bool summoned =
            !(attendant->helper ? sem_clockwait(&attendant->summons, CLOCK_MONOTONIC, &until)
                                : sem_wait(&attendant->summons));

        if (atomic_exchange(&attendant->has_job, false)) {
            do_job(attendant);
            attendant->taken = false;
        }
        const bool stopping = attendant->prefetch->stopping;
        if ((stopping || !summoned) && !atomic_exchange(&attendant->taken, true)) {
            dismiss_helper(attendant);
            if (stopping)
                return NULL;
            attendant->taken = false;
        }
    }
}

static bool is_helper(const struct prefetch *prefetch, pid_t caller)
{
    for (unsigned i = 0; i < prefetch->count; i++)
        if (prefetch->attendants[i].helper == caller)
            return true;
    return false;
}

static struct attendant *take_attendant(struct prefetch *prefetch)
{
    for (unsigned i = 0; i < prefetch->count; i++)
        if (!prefetch->attendants[i].taken &&
            !atomic_exchange(&prefetch->attendants[i].taken, true))
            return &prefetch->attendants[i];
    return NULL;
}

/* Fills in the order if this READ calls for one. */
static bool is_due(struct prefetch *prefetch, const struct read_message *in, uint64_t now,
                   struct prefetch_order *order)
{
    /* Each reader of a small file starts at 0. */
    if (in->read.size > SMALL_READ_BYTES || !in->read.offset || in->read.flags & O_DIRECT)
        return false;

    struct inode *const inode = session_inode(prefetch->session, in->header.nodeid);
    struct stat file;
    inode_stat(inode, &file);
    const uint64_t size = (uint64_t)file.st_size;
    const uint64_t window = in->read.offset / MISSES_WINDOW_BYTES;
    const uint64_t offset = window * MISSES_WINDOW_BYTES;
    if (offset + MISSES_WINDOW_BYTES / 4 > size)
        return false;

    *order = (struct prefetch_order){prefetch->session->mount.device, file.st_ino, offset,
                                     MIN(MISSES_WINDOW_BYTES, size - offset), in->header.pid};
    /*
     * Holes would fill the cache with zeros, and count as data for SEEK_DATA afterwards. And the
     * helper's close(2) would take the error that a damaged file owes to its writer.
     */
    if (!misses_note(&prefetch->misses, file.st_ino, window, now) || file_is_damaged(inode) ||
        file_has_hole(inode, offset, offset + order->length))
        return false;
    export_mark(inode, CACHE_PREFETCHED);
    return true;
}

bool prefetch_take(struct prefetch *prefetch, struct request *request)
{
    const struct read_message *const in = (const struct read_message *)request->in;
    if (in->header.len != sizeof *in || !in->header.pid)
        return false;
    const bool from_helper = is_helper(prefetch, (pid_t)in->header.pid);

    /* Rules are for the user's requests. The kernel asks again for a page that it failed to get. */
    if (faults_are_armed(&prefetch->session->faults)) {
        if (from_helper)
            request_send(request, -EIO, NULL, 0);
        return from_helper;
    }

    struct prefetch_order order;
    if (from_helper || request->arrival < prefetch->paused_until ||
        !is_due(prefetch, in, request->arrival, &order))
        return false;
    struct attendant *const attendant = take_attendant(prefetch);
    if (!attendant)
        return false;

    const bool holding = attendant->helper != 0;
    attendant->holding = holding;
    attendant->order = order;
    attendant->message = *in;
    attendant->request = *request;
    attendant->request.in = &attendant->message.header;
    attendant->request.scratch = attendant->scratch;
    attendant->has_job = true;
    sem_post(&attendant->summons);
    return holding;
}

int prefetch_start(struct session *session, struct wait_queue *waiting, struct prefetch **out)
{
    if (!session->config.prefetch)
        return 0;
    struct prefetch *const prefetch = calloc(1, sizeof *prefetch);
    if (!prefetch)
        return -ENOMEM;
    prefetch->session = session;
    prefetch->waiting = waiting;
    *out = prefetch;
    for (; prefetch->count < ATTENDANTS_MAX; prefetch->count++) {
        struct attendant *const attendant = &prefetch->attendants[prefetch->count];
        attendant->prefetch = prefetch;
        sem_init(&attendant->summons, 0, 0);
        const int rc = thread_start(&attendant->thread, "rcufs-attendant", attend, attendant);
        if (rc)
            return rc;
    }
    return 0;
}

void prefetch_stop(struct prefetch *prefetch)
{
    prefetch->stopping = true;
    for (unsigned i = 0; i < prefetch->count; i++) {
        sem_post(&prefetch->attendants[i].summons);
        pthread_join(prefetch->attendants[i].thread, NULL);
    }
}
