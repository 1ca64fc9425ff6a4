/*
 * The insides of a session.
 *
 *     loop.c     workers read requests, each from a channel of channel.c
 *     request.c  passes the gates and hands a request to libfuse, which calls ops_*.c
 *     parking.c  retries requests that would have had to wait
 *     server.c   accepts control clients for commands.c, and does the housekeeping
 */
#pragma once

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include "base/rwsem.h"
#include "base/statistics.h"
#include "fs/control/protocol.h"
#include "fs/data/progress.h"
#include "fs/fuse/session.h"

/* Newer than the oldest kernel headers that this builds with. */
#define OPCODE_TMPFILE 51
#define OPCODE_STATX 52
#define OPCODE_COPY_FILE_RANGE_64 53
#define INIT_HAS_RESEND (UINT64_C(1) << 39)

struct request_counts {
    alignas(CPU_LINE) struct {
        _Atomic uint64_t count, nanoseconds;
    } types[SESSION_REQUEST_TYPES];
};

struct channel {
    int fd;                    /* non-blocking */
    struct fuse_session *fuse; /* owns fd; NULL while the channel is not open */
};

/* The kernel's INIT request. */
struct greeting {
    struct fuse_in_header header;
    uint32_t words[64];
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the last field has a line of its own
struct session {
    struct fs *fs;
    struct session_config config;
    int connection;        /* the descriptor of channels[0] */
    int ended, stop, stir; /* eventfds */
    uid_t owner;
    uint64_t kernel_flags; /* those of its INIT request */
    bool initialised;

    /* Bytes of the WRITEs that carry a mapping's pages: read, answered, and when last drained. */
    _Atomic uint64_t mapped_begun, mapped_ended, mapped_drained;
    atomic_bool stirred;        /* something changed since housekeeping last looked */
    _Atomic uint64_t last_loss; /* when a lost page was last logged */
    struct request_counts *counts;
    unsigned count_slots;

    struct loop *loop;
    struct wait_queue *waiting;
    struct server *server;
    struct control_address address;
    struct rwlock publishing; /* held from a clone or a rollback until the kernel knows of it */
    struct rwlock saving;     /* held while config.save is written */
    struct greeting greeting;
    struct channel channels[SESSION_THREADS_MAX]; /* by worker */
    alignas(CPU_LINE) atomic_uint long_forgets;   /* in progress, and freeing much */
};

enum request_wait {
    WAIT_NONE,
    WAIT_RETRY, /* for the gate, a freeze or a drain */
    WAIT_SPACE, /* for FORGETs that are on their way */
    WAIT_DATA,  /* for file_wait(), or for a thread that may read cold blocks */
};

/* How far a wait for mapped pages has come. Starts zeroed. */
struct drain {
    bool begun;
    uint64_t first, last; /* session->mapped_begun at the first step and at the latest */
    uint64_t requests;    /* how many had been read when that last changed */
};

struct request {
    struct session *session;
    const struct channel *channel; /* where it came from */
    struct fuse_in_header *in;     /* the whole message */
    char *scratch;                 /* TRANSFER_MAX bytes of the thread that has it */
    uint64_t arrival;              /* thread_clock() */
    bool may_block;
    bool tmpfile; /* it came as TMPFILE and was made a CREATE */
    bool greeted; /* it is an INIT, and libfuse had the memory to take it */

    bool admitted; /* it has its pass and its claims, until it is answered */
    unsigned pass;
    struct inode *claimed[3];
    struct drain drain;
    enum request_wait wait; /* set by an attempt that did not reply */
    struct progress progress;
    int failure;          /* what file_wait() said: the operation's result, if not 0 */
    uint64_t space_until; /* when to give up WAIT_SPACE */
    uint64_t removals;    /* fs_orphans_made() when that began */
    bool last_try;        /* ENOSPC is final */
};

/* request.c */

/* Counts a new request and answers it, or has it parked. */
void request_serve(struct request *request);

/* Answers it, or sets request->wait. */
void request_attempt(struct request *request);

/* The request that libfuse is calling a handler for. */
struct request *request_current(void);

/* Ends its time in the statistics, just before the reply. request_defer() does this too. */
void request_finish(const struct request *request);

/* If rc means "would wait", notes that and releases req without a reply. */
bool request_defer(fuse_req_t req, int rc);

/* Replies with rc, which is 0 or a negative errno, unless request_defer() takes it. */
void request_reply(fuse_req_t req, int rc);

/* Replies without libfuse. parts[0] is free for the header. */
void request_send(const struct request *request, int rc, struct iovec *parts, unsigned count);

/* drain.c */

/* The bytes of a mapping's pages that a message carries. */
uint64_t drain_bytes(const struct fuse_in_header *in);

/* Returns true once the pages that the kernel had queued at the first step are stored. */
bool drain_step(struct session *session, struct drain *drain);

/* Tells the housekeeping that memory may have been freed. */
void session_stir(struct session *session);

/* A node id is an inode's address, which the kernel's reference keeps valid. */
static inline struct inode *session_inode(const struct session *session, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? fs_root(session->fs) : (struct inode *)(uintptr_t)id;
}

static inline fuse_ino_t session_node_id(const struct session *session, const struct inode *inode)
{
    return inode == fs_root(session->fs) ? FUSE_ROOT_ID : (uintptr_t)inode;
}

/* The attributes that the kernel is shown. */
void session_stat(const struct session *session, const struct inode *inode, struct stat *out);

/* ops_*.c: each fills in its handlers. */

/* Only rcufs changes the tree, so the kernel may keep what it learns for good. */
#define CACHE_SECONDS 1e9

void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_attributes(struct fuse_lowlevel_ops *ops);
void ops_add_data(struct fuse_lowlevel_ops *ops);

/* libfuse knows STATX only from 3.18. */
void ops_statx(const struct request *request);

/* Answers the ioctls of lsattr(1) and chattr(1). Returns false for any other. */
bool ops_flags(fuse_req_t req, struct inode *inode, unsigned command, const void *in,
               size_t in_size, size_t out_size);

void ops_tmpfile(fuse_req_t req, fuse_ino_t parent, mode_t mode, struct fuse_file_info *file);

/* bridge.c: what libfuse before 3.17 lacks. */

/* Sees each reply on its way out, and completes the one to INIT. */
void bridge_amend(const struct session *session, struct iovec *parts, int count);
/* Asks for exactly wanted, and for the capabilities that an older libfuse cannot. */
void bridge_negotiate(struct fuse_conn_info *connection, unsigned wanted);
void bridge_add_tmpfile(struct fuse_lowlevel_ops *ops);
/* Rewrites a new request that libfuse would not understand. */
void bridge_translate(struct request *request);

/* channel.c */

/* On success the channel owns fd. */
int channel_open(struct channel *channel, struct session *session, int fd);
/* Context: every request from it has been answered. Does nothing if it is not open. */
void channel_close(struct channel *channel);

/* Returns a second descriptor for the connection, with its own requests in progress, or -1. */
int channel_clone_connection(const struct session *session);

/* Context: that worker. Its own channel, which this opens, or failing that the first. */
const struct channel *channel_for_worker(struct session *session, unsigned index);

/* writev(2) for a message whose first part is its header. */
ssize_t channel_write(int fd, const struct iovec *parts, int count);

/* loop.c */

int loop_start(struct session *session);
/* Leaves loop for free(), since parked requests may still ask about it. */
void loop_stop(struct loop *loop);
unsigned loop_threads(const struct loop *loop);

/* Returns how many requests have been read, once those that were being read count in the session.
 */
uint64_t loop_requests(const struct loop *loop);

/* parking.c */

int wait_queue_start(struct session *session);
/* Context: after loop_stop(). Answers the requests that are still parked. */
void wait_queue_stop(struct wait_queue *waiting);

/* Takes over a request that has to wait. Without memory for a copy, it waits here and now. */
void wait_queue_add(struct wait_queue *waiting, struct request *request);

/* server.c */

/* Listening fills in session->address, which the workers hand out. */
int server_listen(struct session *session);
int server_start(struct server *server);
void server_stop(struct server *server);

/* commands.c */

/* Answers one client until it leaves. */
void commands_serve(struct session *session, struct stream stream);
