#include "fs/control/server.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/control/commands/commands.h"
#include "fs/fuse/request.h"

#define CLIENTS_MAX 64
static call_command *const commands[] = {
    [COMMAND_STATS] = control_do_stats,
    [COMMAND_RESIZE] = control_do_resize,
    [COMMAND_SNAPSHOT] = control_do_snapshot,
    [COMMAND_DELETE] = control_do_delete,
    [COMMAND_ROLLBACK] = control_do_rollback,
    [COMMAND_CLONE] = control_do_clone,
    [COMMAND_LIST] = control_do_list,
    [COMMAND_SAVE] = control_do_save,
    [COMMAND_SAVE_TARGET] = control_do_save_target,
    [COMMAND_PROBE] = control_do_probe,
    [COMMAND_CRASH] = control_do_crash,
    [COMMAND_FAULT] = control_do_fault,
};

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
    int stop, vacated; /* eventfds */
    struct control_address address;
    struct call_daemon daemon;

    struct client clients[CLIENTS_MAX];
};

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) > 0;
}

static int answer(struct call *call)
{
    const uint32_t type = call->frame.type;
    const bool known = type < sizeof commands / sizeof *commands && commands[type];
    if (type != COMMAND_STATS && type != COMMAND_CRASH && type != COMMAND_FAULT)
        drain_wait(call->session);
    struct frame result = {.type = FRAME_RESULT,
                           .code = known ? commands[type](call) : -EOPNOTSUPP};
    if (type != COMMAND_STATS)
        session_stir(call->session);
    result.length = result.code ? strlen(call->error.text) + 1 : call->result.count;
    return stream_send(call->stream, &result, result.code ? call->error.text : call->result.items,
                       -1);
}

static void *serve_client(void *argument)
{
    struct client *const client = argument;
    struct server *const server = client->server;
    for (int rc = 0; !rc;) {
        struct call call = {.session = server->session,
                            .daemon = &server->daemon,
                            .stream = {client->socket, server->stop}};
        rc = stream_receive(call.stream, &call.frame, &call.fd);
        if (!rc)
            rc = call.frame.length < sizeof call.name
                     ? stream_receive_body(call.stream, call.name, call.frame.length)
                     : -EPROTO;
        call.body_size = call.frame.length;
        if (!rc)
            rc = answer(&call);
        if (call.fd >= 0)
            close(call.fd);
        array_free(&call.result);
        array_free(&call.invalidations);
        array_free(&call.paths);
    }
    /* A daemon's exit closes the socket, which is what control_await_exit() waits for. */
    if (!server->session->config.daemon || !is_readable(server->stop, 0))
        close(client->socket);
    client->done = true;
    eventfd_write(server->vacated, 1);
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
            (void)is_readable(server->stop, 100);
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
        (void)stream_send((struct stream){socket, server->stop},
                          &(struct frame){.type = FRAME_RESULT, .code = rc}, NULL, -1);
        close(socket);
    }
}

static void *run(void *argument)
{
    struct server *const server = argument;
    for (;;) {
        struct client *const vacant = reap(server, false);
        struct pollfd fds[] = {{server->stop, POLLIN, 0},
                               {server->vacated, POLLIN, 0},
                               {vacant ? server->listener : -1, POLLIN, 0}};
        (void)poll(fds, 3, -1);
        if (fds[0].revents)
            return NULL;
        (void)eventfd_read(server->vacated, &(eventfd_t){0});
        if (vacant && fds[2].revents)
            admit(server, vacant);
    }
}

static void tell_address(void *context, fuse_req_t req, unsigned command, const void *in)
{
    (void)in;
    struct control_address address = ((const struct server *)context)->address;
    const uid_t caller = fuse_req_ctx(req)->uid;
    address.is_root = request_current()->in->nodeid == FUSE_ROOT_ID;
    if (command != CONTROL_IOCTL)
        fuse_reply_err(req, ENOTTY);
    else if (caller && caller != address.owner)
        fuse_reply_err(req, EACCES);
    else
        fuse_reply_ioctl(req, 0, &address, sizeof address);
}

int server_start(struct session *session, struct target *save, struct server **out)
{
    struct server *const server = *out = calloc(1, sizeof *server);
    if (!server)
        return -ENOMEM;
    server->session = session;
    server->daemon.save = save;
    server->stop = eventfd(0, EFD_CLOEXEC);
    server->vacated = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    server->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    session->ioctl = tell_address;
    session->ioctl_context = server;

    uint64_t unique = thread_clock();
    (void)!getrandom(&unique, sizeof unique, GRND_NONBLOCK);
    server->address = (struct control_address){
        CONTROL_MAGIC, CONTROL_VERSION, session->owner, session->config.daemon, false, ""};
    (void)snprintf(server->address.name, sizeof server->address.name, "rcufs-%016" PRIx64, unique);
    struct sockaddr_un address;
    const socklen_t size = stream_address(&server->address, &address);
    if (server->stop < 0 || server->vacated < 0 || server->listener < 0 ||
        bind(server->listener, (struct sockaddr *)&address, size) ||
        listen(server->listener, SOMAXCONN))
        return -errno;
    const int rc = thread_start(&server->thread, "rcufs-control", run, server);
    server->started = !rc;
    return rc;
}

void server_stop(struct server *server)
{
    eventfd_write(server->stop, 1);
    if (server->started)
        pthread_join(server->thread, NULL);
    reap(server, true);
}

void server_free(struct server *server)
{
    /* A client that is still queued waits for a daemon's exit too. */
    if (!server->session->config.daemon)
        close(server->listener);
    close(server->stop);
    close(server->vacated);
    free(server);
}
