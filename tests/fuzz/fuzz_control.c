/*
 * The daemon's end of the control channel, with a socket in the kernel's place.
 *
 * An input is a series of packets, each a struct frame and its bytes. Between them this client
 * does its part of a call, such as a write check or a graft, so that the commands themselves are
 * reached.
 */
#include <dirent.h>
#include <glib.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/control/protocol.h"
#include "fs/control/server.h"
#include "fs/fuse/dispatch.h"
#include "tests/fuzz/fuzz.h"

/* How long a call that may be waiting for more input is given to finish without it. */
#define GRACE_NS UINT64_C(2000000)
#define NEVER UINT64_MAX

enum {
    HOW_TARGET = 3,        /* the root, a directory, a file, or an empty directory */
    HOW_STRANGER = 1 << 2, /* another user sends it */
    HOW_LAZY = 1 << 3,     /* the client only claims to have done its part */
};

struct frame {
    uint8_t type, how;
    int8_t code;
    uint8_t scale; /* shifts the number to the left */
    uint16_t number, length;
};

struct client {
    struct session *session;
    int kernel;
    uint64_t nodes[HOW_TARGET + 1];
    unsigned how;  /* of the latest command */
    uint64_t call; /* 0 once its result has come */
    struct packet packet;
    struct {
        struct fuse_in_header header;
        char body[sizeof(struct fuse_ioctl_in) + sizeof(struct packet)];
    } in;
    struct {
        struct fuse_out_header header;
        union {
            struct fuse_entry_out entry;
            struct {
                struct fuse_ioctl_out ioctl;
                struct packet packet;
            };
        };
    } out;
    char scratch[TRANSFER_MAX];
};

/* The linker puts these in place of fs/fuse/notifier.h's, since there is no kernel to tell. */
int __wrap_notifier_check(const void *session, const void *error);
int __wrap_notifier_send(const void *session, const void *invalidations);

int __wrap_notifier_check(const void *session, const void *error)
{
    (void)session, (void)error;
    return 0;
}

int __wrap_notifier_send(const void *session, const void *invalidations)
{
    (void)session, (void)invalidations;
    return 0;
}

/* Makes one request, which has a structure and then more bytes. Returns the reply's error. */
static int ask(struct client *client, uint32_t opcode, uint64_t id, const void *head,
               size_t head_size, const void *rest, size_t rest_size)
{
    memcpy(mempcpy(client->in.body, head, head_size), rest, rest_size);
    client->in.header =
        (struct fuse_in_header){.len = (uint32_t)(sizeof client->in.header + head_size + rest_size),
                                .opcode = opcode,
                                .unique = client->in.header.unique + 2,
                                .nodeid = id,
                                .uid = geteuid() + (client->how & HOW_STRANGER),
                                .gid = getegid()};
    struct request request = {.session = client->session,
                              .channel = client->session->channels,
                              .in = &client->in.header,
                              .scratch = client->scratch,
                              .arrival = 1,
                              .last_try = true};
    while (dispatch(&request) != WAIT_NONE)
        sched_yield();
    do
        g_assert_cmpint(recv(client->kernel, &client->out, sizeof client->out, MSG_DONTWAIT), >, 0);
    while (client->out.header.unique != client->in.header.unique);
    return client->out.header.error;
}

static int make(struct client *client, uint64_t dir, mode_t type, const char *name)
{
    const struct fuse_mkdir_in as_directory = {.mode = 0755};
    const struct fuse_mknod_in as_file = {.mode = type | 0644};
    const size_t size = strlen(name) + 1;
    return S_ISDIR(type)
               ? ask(client, FUSE_MKDIR, dir, &as_directory, sizeof as_directory, name, size)
               : ask(client, FUSE_MKNOD, dir, &as_file, sizeof as_file, name, size);
}

/* Sends client->packet. Returns the answer's type, or an error. */
static int exchange(struct client *client)
{
    const struct fuse_ioctl_in ioctl = {.cmd = CONTROL_EXCHANGE,
                                        .in_size = sizeof(struct packet),
                                        .out_size = sizeof(struct packet)};
    client->packet.call = client->call;
    const int rc = ask(client, FUSE_IOCTL, client->nodes[client->how & HOW_TARGET], &ioctl,
                       sizeof ioctl, &client->packet, sizeof client->packet);
    if (rc)
        return rc;
    g_assert_cmpuint(client->out.packet.length, <=, PACKET_BYTES);
    return (int)client->out.packet.type;
}

static int send_bare(struct client *client, enum packet_type type)
{
    memset(&client->packet, 0, offsetof(struct packet, bytes));
    client->packet.type = type;
    return exchange(client);
}

/* Does what a packet of that type asks for. list holds entries as PACKET_GRAFT has them. */
static void do_part(struct client *client, int type, const GString *list)
{
    const bool honest = !(client->how & HOW_LAZY);
    if (honest && type == PACKET_CHECK_WRITABLE)
        (void)ask(client, FUSE_SETATTR, client->nodes[client->how & HOW_TARGET],
                  &(struct fuse_setattr_in){0}, sizeof(struct fuse_setattr_in), "", 0);
    if (honest && (type == PACKET_PROBE || type == PACKET_GRAFT))
        for (const char *entry = list->str; entry < list->str + list->len;
             entry += strlen(entry) + 1)
            (void)make(client, FUSE_ROOT_ID, DTTOIF((mode_t)*entry), entry + 1);
    while (send_bare(client, PACKET_DONE) == PACKET_AGAIN)
        sched_yield();
}

/* Follows the call from an answer of that type, until it ends, wants input, or outlasts patience.
 */
static void follow(struct client *client, int type, uint64_t patience)
{
    GString *const list = g_string_new("");
    const uint64_t began = thread_clock();
    for (; type > 0 && type != PACKET_RESULT && type != PACKET_FEED;
         type = send_bare(client, PACKET_POLL)) {
        if (type == PACKET_LIST || type == PACKET_PROBE)
            g_string_append_len(list, client->out.packet.bytes, client->out.packet.length);
        if (type == PACKET_CHECK_WRITABLE || type == PACKET_FLUSH || type == PACKET_PROBE ||
            type == PACKET_GRAFT || type == PACKET_BARRIER) {
            do_part(client, type, list);
            g_string_truncate(list, 0);
        } else if (type == PACKET_NONE) {
            if (thread_clock() - began > patience)
                break;
            sched_yield();
        }
    }
    if (type < 0 || type == PACKET_RESULT)
        client->call = 0;
    g_string_free(list, TRUE);
}

static void finish_call(struct client *client)
{
    if (client->call)
        follow(client, PACKET_NONE, GRACE_NS);
    while (client->call)
        follow(client, send_bare(client, PACKET_CANCEL), NEVER);
}

/* A frame may state more bytes than there are, or than a packet holds. */
static void send_frame(struct client *client, struct frame frame, const uint8_t *bytes, size_t size)
{
    const bool command = frame.type < PACKET_POLL;
    if (command) {
        finish_call(client);
        client->how = frame.how;
    }
    client->packet = (struct packet){.type = frame.type,
                                     .code = frame.code,
                                     .numbers = {(uint64_t)frame.number << frame.scale % 64},
                                     .length = frame.length};
    memcpy(client->packet.bytes, bytes, MIN(size, PACKET_BYTES));
    const int type = exchange(client);
    if (command && type > 0 && type != PACKET_AGAIN) {
        client->call = client->out.packet.call;
        follow(client, type, NEVER);
    } else if (frame.type == PACKET_POLL && client->call) {
        follow(client, type, 0);
    }
}

static uint64_t make_node(struct client *client, uint64_t dir, mode_t type, const char *name)
{
    g_assert_cmpint(make(client, dir, type, name), ==, 0);
    return client->out.entry.nodeid;
}

static void connect_client(struct client *client, struct fs *fs)
{
    int ends[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), ==, 0);
    client->kernel = ends[0];
    client->how = 0;
    client->call = 0;
    const struct session_config config = {.crash = CRASH_STRICT};
    g_assert_cmpint(session_new(fs, ends[1], &config, &client->session), ==, 0);
    g_assert_cmpint(dispatch_open(client->session->channels, client->session, ends[1]), ==, 0);
    const struct fuse_init_in init = {.major = 7, .minor = 31};
    g_assert_cmpint(ask(client, FUSE_INIT, 0, &init, sizeof init, "", 0), ==, 0);
    client->session->initialised = true;

    client->nodes[0] = FUSE_ROOT_ID;
    client->nodes[1] = make_node(client, FUSE_ROOT_ID, S_IFDIR, "dir");
    client->nodes[2] = make_node(client, client->nodes[1], S_IFREG, "file");
    client->nodes[3] = make_node(client, client->nodes[1], S_IFDIR, "empty");
    const struct fuse_write_in write = {.size = 4};
    g_assert_cmpint(ask(client, FUSE_WRITE, client->nodes[2], &write, sizeof write, "data", 4), ==,
                    0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct client client;
    struct fs *const fs = fuzz_new_fs();
    struct server *server = NULL;
    connect_client(&client, fs);
    g_assert_cmpint(server_start(client.session, NULL, 0, &server), ==, 0);

    for (struct frame frame; size >= sizeof frame;) {
        memcpy(&frame, data, sizeof frame);
        const size_t length = MIN(frame.length, size - sizeof frame);
        send_frame(&client, frame, data + sizeof frame, length);
        data += sizeof frame + length;
        size -= sizeof frame + length;
    }
    finish_call(&client);

    server_stop(server);
    server_free(server);
    session_free(client.session);
    (void)close(client.kernel);
    fuzz_free_fs(fs);
    return 0;
}
