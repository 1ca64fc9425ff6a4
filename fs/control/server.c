#include "fs/control/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/thread.h"
#include "fs/control/commands/commands.h"
#include "fs/control/flush.h"
#include "fs/control/graft.h"
#include "fs/core/names.h"
#include "fs/fuse/request.h"

/* Further commands wait their turn. Other users together cannot keep the owner out. */
#define CALLS_EACH_MAX 32
#define CALLS_LIMITED_MAX 128
#define SAVES_MAX 4 /* each has a copy of the tree's inodes, and a compressor */
#define PATIENCE_NS UINT64_C(100000000)

enum job_state {
    JOB_NEW,
    JOB_RUNNING,
    JOB_ENDED,
};

/* A call, and what the server knows of it. */
struct job {
    struct job *next;
    struct server *server;
    const struct control_command *command;
    uint64_t number; /* random, since all callers outside the mounter's PID namespace have pid 0 */
    uint32_t sender; /* the pid in the client's requests, which only tells clients apart */
    enum job_state state;
    pthread_t thread;
    bool has_thread;
    uint64_t write_check_node; /* the node id of the write check that is awaited, or 0 */
    char entry[NAME_LENGTH_MAX + 1];
    struct call call;
};

struct server {
    struct session *session;
    dev_t device;
    uint32_t pid_namespace;
    struct call_daemon daemon; /* its lock protects the rest, and each job's state */
    pthread_cond_t changed;
    struct job *jobs;
    pthread_t thread;
    bool started, stopping;
};

/* Context: the lock. Returns whether the check was still awaited. */
static bool end_write_check(struct job *job)
{
    const bool was_due = job->write_check_node;
    job->call.session->control.expecting -= was_due;
    job->write_check_node = 0;
    return was_due;
}

/*
 * A write check waits for the directory's lock, which a request that a fault rule delays may hold.
 * The commands that end such delays must not wait behind them. So if /proc shows that their caller
 * has the whole filesystem mounted for writing, the client only reports whether its own mount is.
 */
static int await_write_check(struct job *job)
{
    struct call *const call = &job->call;
    const bool late = job->command->needs & NEEDS_WHOLE_FS;
    const bool trusted =
        late && call->caller.device == job->server->device && caller_can_write_root(&call->caller);
    int rc =
        late ? mailbox_send(&call->mailbox, PACKET_CHECK_WRITABLE, (uint64_t[]){trusted, 0}, "", 0)
             : 0;
    if (!rc)
        rc = call_await_done(call, MAILBOX_FOREVER);
    pthread_mutex_lock(&job->server->daemon.lock);
    const bool missing = end_write_check(job);
    pthread_mutex_unlock(&job->server->daemon.lock);
    return rc ? rc : missing && !trusted ? -EROFS : 0;
}

/* For what the client cannot open: a symlink, a FIFO, a directory that it may not read. */
static int step_to_entry(struct job *job)
{
    struct call *const call = &job->call;
    struct inode *entry;
    if (!name_is_component(name_of(job->entry)))
        return -EINVAL;
    if (!actor_may(&call->actor, call->inode, X_OK))
        return -EACCES;
    const int rc = names_lookup(call->session->fs, call->inode, name_of(job->entry), &entry);
    if (rc)
        return rc;
    inode_put(call->session->fs, call->inode);
    call->inode = entry;
    return actor_cover(&call->actor, entry) ? -EBUSY : 0;
}

/* On a filesystem that is read-only as a whole, the owner is checked only for removing files. */
static bool needs_write_check(const struct job *job)
{
    return job->command->needs & NEEDS_WRITABLE &&
           (job->call.actor.limited || !job->call.session->config.read_only ||
            job->command->run == control_do_empty);
}

static int prepare(struct job *job)
{
    struct call *const call = &job->call;
    const unsigned needs = job->command->needs;
    int rc = 0;
    if (needs & NEEDS_ACTOR && !(rc = call_take_turn(call))) {
        rc = caller_describe(&call->caller, call->session, call->inode, &call->actor, &call->error);
        call_end_turn(call);
    }
    if (!rc && needs_write_check(job))
        rc = await_write_check(job);
    if (!rc && needs & NEEDS_ACTOR && *job->entry)
        rc = step_to_entry(job);

    if (!rc && needs & NEEDS_DIRECTORY && !S_ISDIR(inode_mode(call->inode)))
        rc = -ENOTDIR;
    if (!rc && needs & NEEDS_FLUSH)
        rc = flush_mappings(call);
    if (!rc && needs & NEEDS_TURN)
        rc = call_take_turn(call);
    return rc;
}

static void end_job(struct job *job, int rc)
{
    struct call *const call = &job->call;
    inode_put(call->session->fs, call->inode);
    if (job->command->run != control_do_stats)
        session_request_trim(call->session);
    call_finish(call, rc);
    quota_leave(&call->share);
    mailbox_linger(&call->mailbox);

    pthread_mutex_lock(&job->server->daemon.lock);
    (void)end_write_check(job);
    job->state = JOB_ENDED;
    pthread_cond_signal(&job->server->changed);
    pthread_mutex_unlock(&job->server->daemon.lock);
}

static void *run_job(void *argument)
{
    struct job *const job = argument;
    const int rc = prepare(job);
    end_job(job, rc ? rc : job->command->run(&job->call));
    return NULL;
}

static void start_job(struct job *job)
{
    quota_join(&job->call.share);
    const int rc = thread_start(&job->thread, "rcufs-call", run_job, job);
    if (!rc)
        job->has_thread = true;
    else if (job->command->needs & NEEDS_NO_THREAD)
        run_job(job);
    else
        end_job(job, error_system(&job->call.error, rc, "the daemon cannot start a thread"));
}

static void free_job(struct job *job)
{
    if (job->has_thread)
        pthread_join(job->thread, NULL);
    mailbox_destroy(&job->call.mailbox);
    free(job->call.input);
    free(job);
}

/* Threads start here and not on a worker, whose CPU and scheduling class they would inherit. */
static void *manage(void *argument)
{
    struct server *const server = argument;
    pthread_mutex_lock(&server->daemon.lock);
    while (server->jobs || !server->stopping) {
        struct job **place = &server->jobs;
        while (*place && (*place)->state == JOB_RUNNING)
            place = &(*place)->next;
        struct job *const job = *place;
        if (!job) {
            pthread_cond_wait(&server->changed, &server->daemon.lock);
            continue;
        }
        const bool ended = job->state == JOB_ENDED;
        if (ended)
            *place = job->next;
        job->state = JOB_RUNNING;
        pthread_mutex_unlock(&server->daemon.lock);
        if (ended)
            free_job(job);
        else
            start_job(job);
        pthread_mutex_lock(&server->daemon.lock);
    }
    pthread_mutex_unlock(&server->daemon.lock);
    return NULL;
}

/* Context: the lock. */
static bool has_room(const struct server *server, const struct control_command *command, uid_t uid,
                     bool limited)
{
    unsigned own = 0;
    unsigned others = 0;
    unsigned alike = 0;
    for (const struct job *job = server->jobs; job; job = job->next) {
        own += job->call.caller.uid == uid;
        others += job->call.actor.limited;
        alike += job->command == command;
    }
    return own < CALLS_EACH_MAX && (!limited || others < CALLS_LIMITED_MAX) &&
           (command->run != control_do_save || alike < SAVES_MAX);
}

static bool is_delegate(const struct session *session, uid_t uid)
{
    struct stat root;
    inode_stat(fs_root(session->fs), &root);
    return session->config.delegate && uid == root.st_uid;
}

static int check_command(const struct session *session, const struct fuse_in_header *from,
                         const struct control_command *command, const struct packet *in,
                         bool limited)
{
    const size_t entry_size = strnlen(in->bytes, in->length) + 1;
    if (!command)
        return -EOPNOTSUPP;
    if (entry_size > in->length || entry_size > NAME_LENGTH_MAX + 1 ||
        in->length - entry_size >= sizeof(((struct call *)NULL)->body))
        return -EPROTO;
    if (limited && (command->needs & NEEDS_OWNER ||
                    (command->needs & NEEDS_DELEGATE && !is_delegate(session, from->uid))))
        return -EPERM;
    const bool at_root = from->nodeid == FUSE_ROOT_ID;
    return command->needs & NEEDS_WHOLE_FS && !(at_root && entry_size == 1) ? -EXDEV : 0;
}

/* Context: the lock. Returns the type of the answer, or an error. */
static int begin_job(struct server *server, const struct fuse_in_header *from,
                     const struct packet *in, uint64_t *number)
{
    struct session *const session = server->session;
    const struct control_command *const command = control_command_for(in->type);
    const bool limited = from->uid && from->uid != session->owner;
    const int rc = check_command(session, from, command, in, limited);
    if (rc || server->stopping)
        return rc ? rc : -ENOTCONN;
    if (!has_room(server, command, from->uid, limited))
        return PACKET_AGAIN;
    struct job *const job = calloc(1, sizeof *job);
    if (!job)
        return -ENOMEM;

    struct call *const call = &job->call;
    const size_t entry_size = strlen(in->bytes) + 1;
    memcpy(job->entry, in->bytes, entry_size);
    memcpy(call->body, in->bytes + entry_size, call->body_size = in->length - entry_size);
    memcpy(call->numbers, in->numbers, sizeof call->numbers);
    call->session = session;
    call->daemon = &server->daemon;
    /* session_caller() explains why an inherited descriptor's pids cannot simply be believed. */
    const bool knows_pid =
        !session->config.inherited || (!limited && in->code == COMMAND_PID_CONFIRMED);
    call->caller = (struct caller){from->uid, from->gid, knows_pid ? (pid_t)from->pid : 0,
                                   server->device || limited ? server->device : in->device};
    call->actor = (struct actor){.limited = limited, .uid = from->uid, .gid = from->gid};
    inode_get(call->inode = session_inode(session, from->nodeid));
    mailbox_init(&call->mailbox, session, call->caller.pid,
                 command->needs & NEEDS_STREAM && !limited);
    call->share =
        (struct quota_share){&server->daemon.quota, &call->mailbox, from->uid, .limited = limited};
    job->server = server;
    job->sender = from->pid;
    job->command = command;
    job->number = thread_clock();
    (void)!getrandom(&job->number, sizeof job->number, GRND_NONBLOCK);
    *number = job->number;
    job->write_check_node = needs_write_check(job) ? from->nodeid : 0;
    session->control.expecting += needs_write_check(job);
    job->next = server->jobs;
    server->jobs = job;
    pthread_cond_signal(&server->changed);
    return needs_write_check(job) && !(command->needs & NEEDS_WHOLE_FS) ? PACKET_CHECK_WRITABLE
                                                                        : PACKET_NONE;
}

static bool is_from(const struct job *job, const struct fuse_in_header *from)
{
    return job->call.caller.uid == from->uid && job->sender == from->pid;
}

/* Context: the lock. Returns the type of the answer, or an error. */
static int carry(struct server *server, const struct fuse_in_header *from, const struct packet *in,
                 struct packet *out)
{
    struct job *job = server->jobs;
    while (job && !(job->number == in->call && is_from(job, from)))
        job = job->next;
    if (!job)
        return -ENOTCONN;
    if (in->type == PACKET_POLL)
        return mailbox_collect(&job->call.mailbox, out) ? (int)out->type : PACKET_NONE;
    if (in->type != PACKET_CANCEL)
        return (int)mailbox_post(&job->call.mailbox, in);
    mailbox_cancel(&job->call.mailbox);
    return PACKET_NONE;
}

/* What finds nothing to take or no room is tried again, without holding a worker. */
static void exchange(struct server *server, fuse_req_t req, const struct packet *in)
{
    const struct request *const request = request_current();
    struct packet *const out = (struct packet *)request->scratch;
    memset(out, 0, offsetof(struct packet, bytes));
    uint64_t number = in->call;

    pthread_mutex_lock(&server->daemon.lock);
    const int rc = in->length > PACKET_BYTES ? -EPROTO
                   : in->type < PACKET_POLL  ? begin_job(server, request->in, in, &number)
                                             : carry(server, request->in, in, out);
    pthread_mutex_unlock(&server->daemon.lock);

    if ((rc == PACKET_AGAIN || (rc == PACKET_NONE && in->type == PACKET_POLL)) &&
        thread_clock() - request->arrival < PATIENCE_NS) {
        request_wait(req, WAIT_RETRY);
    } else if (rc < 0) {
        request_reply(req, rc);
    } else {
        out->call = number;
        out->type = (uint32_t)rc;

        fuse_reply_ioctl(req, 0, out, packet_size(out));
    }
}

static void answer_ioctl(void *context, fuse_req_t req, unsigned command, const void *in)
{
    struct server *const server = context;
    const struct request *const request = request_current();
    if (command == CONTROL_EXCHANGE) {
        exchange(server, req, in);
    } else if (command == CONTROL_HELLO) {
        struct stat itself;
        inode_stat(session_inode(server->session, request->in->nodeid), &itself);
        const struct control_hello hello = {.magic = CONTROL_MAGIC,
                                            .version = CONTROL_VERSION,
                                            .is_daemon = server->session->config.daemon,
                                            .is_root = request->in->nodeid == FUSE_ROOT_ID,
                                            .pid = (uint32_t)getpid(),
                                            .caller = request->in->pid,
                                            .gid = itself.st_gid,
                                            .pid_namespace = server->pid_namespace};

        fuse_reply_ioctl(req, 0, &hello, sizeof hello);
    } else {
        request_reply(req, -ENOTTY);
    }
}

static bool take_write_check(void *context, const struct fuse_in_header *in)
{
    struct server *const server = context;
    pthread_mutex_lock(&server->daemon.lock);
    /* Callers whose pid is 0 cannot be told apart, so one SETATTR serves all their checks. */
    bool taken = false;
    for (struct job *job = server->jobs; job; job = job->next)
        if (job->write_check_node == in->nodeid && is_from(job, in))
            taken = end_write_check(job);
    pthread_mutex_unlock(&server->daemon.lock);
    return taken;
}

static int graft(void *context, const struct fuse_in_header *in, const char *name, mode_t type,
                 struct inode **out)
{
    struct server *const server = context;
    struct inode *const dir = session_inode(server->session, in->nodeid);
    int rc = -ENODATA;
    pthread_mutex_lock(&server->daemon.lock);
    for (struct job *job = server->jobs; job && rc == -ENODATA; job = job->next)
        if (is_from(job, in))
            rc = graft_take_entry(&job->call, dir, name, type, out);
    pthread_mutex_unlock(&server->daemon.lock);
    return rc;
}

int server_start(struct session *session, struct target *save, dev_t device, struct server **out)
{
    struct server *const server = *out = malloc(sizeof *server);
    if (!server)
        return -ENOMEM;
    *server = (struct server){
        .session = session,
        .device = device,
        .pid_namespace = host_pid_namespace(),
        .daemon = {PTHREAD_MUTEX_INITIALIZER, .save = save, .quota = QUOTA_INITIALIZER},
        .changed = PTHREAD_COND_INITIALIZER};
    session->control = (struct session_control){server, answer_ioctl, 0, take_write_check, graft};
    const int rc = thread_start(&server->thread, "rcufs-control", manage, server);
    server->started = !rc;
    return rc;
}

void server_stop(struct server *server)
{
    pthread_mutex_lock(&server->daemon.lock);
    server->stopping = true;
    for (struct job *job = server->jobs; job; job = job->next)
        mailbox_cancel(&job->call.mailbox);
    pthread_cond_signal(&server->changed);
    pthread_mutex_unlock(&server->daemon.lock);
    if (server->started)
        pthread_join(server->thread, NULL);
}

void server_free(struct server *server)
{
    free(server);
}
