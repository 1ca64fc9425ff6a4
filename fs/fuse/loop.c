#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dcache/percpu/thread.h"
#include "fs/fuse/internal.h"

struct worker {
    struct loop *loop;
    pthread_t thread;
    char *buffer, *scratch;
};

struct loop {
    struct session *session;
    atomic_bool stopping;
    int stop;
    unsigned count;
    struct worker workers[SESSION_THREADS_MAX];
};

static void *run(void *argument)
{
    struct worker *const worker = argument;
    struct session *const session = worker->loop->session;
    uint64_t until = 0;
    while (!worker->loop->stopping) {
        if (read(session->connection, worker->buffer, REQUEST_MAX) > 0) {
            struct request request = {.session = session,
                                      .in = (struct fuse_in_header *)worker->buffer,
                                      .scratch = worker->scratch,
                                      .arrival = thread_clock()};
            request_serve(&request);
            until = thread_clock() + session->config.spin * UINT64_C(1000);
        } else if (errno == ENODEV || errno == ECONNABORTED) {
            eventfd_write(session->ended, 1);
            break;
        } else if (thread_clock() < until) {
            sched_yield();
        } else {
            struct pollfd fds[] = {{session->connection, POLLIN, 0},
                                   {worker->loop->stop, POLLIN, 0}};
            poll(fds, 2, -1);
        }
    }
    return NULL;
}

int loop_start(struct session *session)
{
    struct loop *const loop = calloc(1, sizeof *loop);
    if (!loop)
        return -ENOMEM;
    loop->session = session;
    loop->stop = eventfd(0, EFD_CLOEXEC);
    session->loop = loop;
    for (; loop->count < (session->config.threads ? session->config.threads : 2); loop->count++) {
        struct worker *const worker = &loop->workers[loop->count];
        *worker = (struct worker){loop, 0, malloc(REQUEST_MAX), malloc(TRANSFER_MAX)};
        const int rc = worker->buffer && worker->scratch
                           ? thread_start(&worker->thread, "rcufs-worker", run, worker)
                           : -ENOMEM;
        if (rc)
            return rc;
    }
    return 0;
}

void loop_stop(struct loop *loop)
{
    loop->stopping = true;
    eventfd_write(loop->stop, 1);
    for (unsigned i = 0; i < loop->count; i++) {
        pthread_join(loop->workers[i].thread, NULL);
        free(loop->workers[i].buffer);
        free(loop->workers[i].scratch);
    }
    close(loop->stop);
    free(loop);
}

unsigned loop_threads(const struct loop *loop)
{
    return loop->count;
}
