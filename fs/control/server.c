/* The thread that accepts control clients, each onto a thread of its own, and trims memory. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/fuse/internal.h"

#define CLIENTS_MAX 64
#define TICK_NS UINT64_C(1000000000)
#define BUSY_TICKS 3 /* memory is trimmed after a quiet tick, or after this many in any case */

struct client {
    struct server *server;
    pthread_t thread;
    int socket;
    bool in_use;
    atomic_bool done;
};

struct server {
    struct session *session;
    int listener;
    pthread_t thread;
    bool started;
    uint64_t next_tick; /* THREAD_FOREVER while nothing happens, so that an idle mount sleeps */
    unsigned ticks;
    struct client clients[CLIENTS_MAX];
};

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) > 0;
}

static void *serve_client(void *argument)
{
    struct client *const client = argument;
    struct session *const session = client->server->session;
    commands_serve(session, (struct stream){client->socket, session->stop});

    /* A daemon's exit closes the socket, which is what control_await_exit() waits for. */
    if (!session->config.daemon || !is_readable(session->stop, 0))
        close(client->socket);
    client->done = true;
    eventfd_write(session->stir, 1);
    return NULL;
}

/* Joins the clients that are done, or all. Returns a free place, or NULL. */
static struct client *reap(struct server *server, bool all)
{
    struct client *vacant = NULL;
    for (struct client *client = server->clients; client < server->clients + CLIENTS_MAX;
         client++) {
        if (client->in_use && (all || client->done)) {
            pthread_join(client->thread, NULL);
            client->in_use = false;
        }
        vacant = client->in_use ? vacant : client;
    }
    return vacant;
}

static void admit(struct server *server, struct client *client)
{
    const int socket = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0) {
        /* Out of descriptors or memory: the client stays queued, and this must not spin. */
        if (errno != EAGAIN)
            (void)is_readable(server->session->stop, 100);
        return;
    }

    struct ucred peer;
    socklen_t size = sizeof peer;
    int rc = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) ? -errno : 0;
    if (!rc && peer.uid && peer.uid != server->session->owner)
        rc = -EACCES;
    *client = (struct client){.server = server, .socket = socket};
    if (!rc)
        rc = thread_start(&client->thread, "rcufs-client", serve_client, client);
    client->in_use = !rc;
    if (rc) {
        (void)stream_send((struct stream){socket, server->session->stop},
                          &(struct frame){.type = FRAME_RESULT, .code = rc}, NULL, -1);
        close(socket);
    }
}

static void tick(struct server *server)
{
    const bool busy = atomic_exchange(&server->session->stirred, false);
    if (!busy || ++server->ticks == BUSY_TICKS) {
        fs_trim(server->session->fs);
        server->ticks = 0;
    }
    server->next_tick = busy ? thread_clock() + TICK_NS : THREAD_FOREVER;
}

static void *run(void *argument)
{
    struct server *const server = argument;
    struct session *const session = server->session;

    for (;;) {
        if (thread_clock() >= server->next_tick)
            tick(server);

        struct client *const vacant = reap(server, false);
        struct pollfd fds[] = {
            {session->stop, POLLIN, 0},
            {session->stir, POLLIN, 0},
            {vacant ? server->listener : -1, POLLIN, 0},
        };
        const uint64_t now = thread_clock();
        const uint64_t left = server->next_tick > now ? server->next_tick - now : 0;
        (void)poll(fds, 3, server->next_tick == THREAD_FOREVER ? -1 : (int)(left / 1000000) + 1);

        eventfd_t stirs;
        if (fds[0].revents)
            return NULL;
        (void)eventfd_read(session->stir, &stirs);
        if (server->next_tick == THREAD_FOREVER && session->stirred)
            server->next_tick = 0;
        if (vacant && fds[2].revents)
            admit(server, vacant);
    }
}

int server_listen(struct session *session)
{
    struct server *const server = calloc(1, sizeof *server);
    if (!server)
        return -ENOMEM;
    server->session = session;
    server->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    session->server = server;
    if (server->listener < 0)
        return -errno;

    uint64_t unique = thread_clock();
    (void)!getrandom(&unique, sizeof unique, GRND_NONBLOCK);
    session->address = (struct control_address){
        CONTROL_MAGIC, CONTROL_VERSION, session->owner, session->config.daemon, false, ""};
    (void)snprintf(session->address.name, sizeof session->address.name, "rcufs-%016" PRIx64,
                   unique);

    struct sockaddr_un address;
    const socklen_t size = stream_address(&session->address, &address);
    return bind(server->listener, (struct sockaddr *)&address, size) ||
                   listen(server->listener, SOMAXCONN)
               ? -errno
               : 0;
}

int server_start(struct server *server)
{
    const int rc = thread_start(&server->thread, "rcufs-control", run, server);
    server->started = !rc;
    return rc;
}

void server_stop(struct server *server)
{
    eventfd_write(server->session->stop, 1);
    if (server->started)
        pthread_join(server->thread, NULL);
    reap(server, true);
    /* A client that is still queued waits for a daemon's exit too. */
    if (server->listener >= 0 && !server->session->config.daemon)
        close(server->listener);
    free(server);
}
