#include "fs/control/server.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/thread.h"
#include "fs/control/commands/commands.h"
#include "fs/control/flush.h"
#include "fs/control/graft.h"
#include "fs/core/inode_node.h"
#include "fs/core/names.h"
#include "fs/fuse/request.h"

/* Calls for each user, and for all users but the owner and root together. Any more must wait. */
#define CALLS_EACH_MAX 32
#define CALLS_LIMITED_MAX 128
#define SAVES_MAX 4 /* each has a copy of the tree's inodes, and a compressor */
#define PATIENCE_NS UINT64_C(100000000)

// NOLINTNEXTLINE(misc-redundant-expression): two layers must agree
static_assert(CONTROL_IOCTL_TYPE == SESSION_IOCTL_TYPE &&
                  CONTROL_REQUEST_TYPES == SESSION_REQUEST_TYPES,
              "the session routes and counts requests as the wire format says");

static const struct control_command {
    call_command *run;
    unsigned needs;
} commands[] = {
#define COMMAND(name, run, needs) [COMMAND_##name] = {run, needs},
#include "fs/control/commands/table.def"
};

enum task_state {
    TASK_NEW,
    TASK_RUNNING,
    TASK_ENDED,
};

/* A call, with the server's own state for it. */
struct task {
    struct task *next;
    struct server *server;
    const struct control_command *command;
    uint64_t number; /* random, since all callers outside the mounter's PID namespace have pid 0 */
    uint32_t sender; /* the pid in the client's requests, which only tells clients apart */
    enum task_state state;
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
    struct call_daemon daemon; /* its lock protects the rest, and each task's state */
    pthread_cond_t changed;
    struct task *tasks;
    pthread_t thread;
    bool started, stopping;
    struct task spare; /* lets the mount be ended while the daemon is out of memory */
    atomic_bool spare_taken;
};

/* Context: the lock. Returns whether the check was still awaited. */
static bool end_write_check(struct task *task)
{
    const bool was_due = task->write_check_node;
    task->call.session->control.expecting -= was_due;
    task->write_check_node = 0;
    return was_due;
}

/*
 * A write check waits for the directory's lock, which a request that a fault rule delays may hold.
 * The commands that end such delays must not wait behind them. So if /proc shows that their caller
 * has the whole filesystem mounted for writing, the client only reports whether its own mount is.
 */
static int await_write_check(struct task *task)
{
    struct call *const call = &task->call;
    const bool late = task->command->needs & NEEDS_WHOLE_FS;
    const bool trusted =
        late && call->caller.device == task->server->device && caller_can_write_root(&call->caller);
    int rc =
        late ? mailbox_send(&call->mailbox, PACKET_CHECK_WRITABLE, (uint64_t[]){trusted, 0}, "", 0)
             : 0;
    if (!rc)
        rc = call_await_done(call, MAILBOX_FOREVER);
    MUTEX_GUARD(&task->server->daemon.lock);
    const bool missing = end_write_check(task);
    return rc ? rc : missing && !trusted ? -EROFS : 0;
}

/* Moves the call on to the named entry, which the client could not open: a symlink, say. */
static int step_to_entry(struct task *task)
{
    struct call *const call = &task->call;
    struct inode *entry;
    if (!name_is_component(name_of(task->entry)))
        return -EINVAL;
    if (!actor_may(&call->actor, call->inode, X_OK))
        return -EACCES;
    const int rc = names_lookup(call->session->fs, call->inode, name_of(task->entry), &entry);
    if (rc)
        return rc;
    inode_put(call->session->fs, call->inode);
    call->inode = entry;
    return actor_cover(&call->actor, entry) ? -EBUSY : 0;
}

/* On a filesystem that is read-only as a whole, the owner is checked only for removing files. */
static bool needs_write_check(const struct task *task)
{
    return task->command->needs & NEEDS_WRITABLE &&
           (task->call.actor.limited || !task->call.session->config.read_only ||
            task->command->run == control_do_empty);
}

static int prepare(struct task *task)
{
    struct call *const call = &task->call;
    const unsigned needs = task->command->needs;
    int rc = 0;
    if (needs & NEEDS_ACTOR && !(rc = call_take_turn(call))) {
        rc = caller_describe(&call->caller, call->session, call->inode, &call->actor, &call->error);
        call_end_turn(call);
    }
    if (!rc && needs_write_check(task))
        rc = await_write_check(task);
    if (!rc && needs & NEEDS_ACTOR && *task->entry)
        rc = step_to_entry(task);

    if (!rc && needs & NEEDS_DIRECTORY && !S_ISDIR(inode_mode(call->inode)))
        rc = -ENOTDIR;
    if (!rc && needs & NEEDS_FLUSH)
        rc = flush_mappings(call);
    if (!rc && needs & NEEDS_TURN)
        rc = call_take_turn(call);
    return rc;
}

static void end_task(struct task *task, int rc)
{
    struct call *const call = &task->call;
    inode_put(call->session->fs, call->inode);
    if (task->command->run != control_do_stats)
        session_request_trim(call->session);
    call_finish(call, rc);
    quota_leave(&call->share);
    mailbox_linger(&call->mailbox);

    MUTEX_GUARD(&task->server->daemon.lock);
    (void)end_write_check(task);
    task->state = TASK_ENDED;
    pthread_cond_signal(&task->server->changed);
}

static void *run_task(void *argument)
{
    struct task *const task = argument;
    const int rc = prepare(task);
    end_task(task, rc ? rc : task->command->run(&task->call));
    return NULL;
}

static bool is_vital(const struct control_command *command, bool limited)
{
    return command->needs & NEEDS_NO_THREAD && !limited;
}

static void start_task(struct task *task)
{
    quota_join(&task->call.share);
    const int rc = thread_start(&task->thread, "rcufs-call", run_task, task);
    if (!rc)
        task->has_thread = true;
    else if (is_vital(task->command, task->call.actor.limited))
        run_task(task);
    else
        end_task(task, error_system(&task->call.error, rc, "the daemon cannot start a thread"));
}

static void free_task(struct task *task)
{
    if (task->has_thread)
        pthread_join(task->thread, NULL);
    mailbox_destroy(&task->call.mailbox);
    mailbox_discard(&task->call.mailbox, task->call.input);
    if (task == &task->server->spare)
        task->server->spare_taken = false;
    else
        free(task);
}

/* Threads start here and not on a worker, whose CPU and scheduling class they would inherit. */
static void *manage(void *argument)
{
    struct server *const server = argument;
    pthread_mutex_lock(&server->daemon.lock);
    while (server->tasks || !server->stopping) {
        struct task **place = &server->tasks;
        while (*place && (*place)->state == TASK_RUNNING)
            place = &(*place)->next;
        struct task *const task = *place;
        if (!task) {
            pthread_cond_wait(&server->changed, &server->daemon.lock);
            continue;
        }
        const bool ended = task->state == TASK_ENDED;
        if (ended)
            *place = task->next;
        task->state = TASK_RUNNING;
        pthread_mutex_unlock(&server->daemon.lock);
        if (ended)
            free_task(task);
        else
            start_task(task);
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
    for (const struct task *task = server->tasks; task; task = task->next) {
        own += task->call.caller.uid == uid;
        others += task->call.actor.limited;
        alike += task->command == command;
    }
    return own < CALLS_EACH_MAX && (!limited || others < CALLS_LIMITED_MAX) &&
           (command->run != control_do_save || alike < SAVES_MAX);
}

static bool is_delegate(const struct session *session, uid_t uid)
{
    return session->config.delegate && uid == inode_attr(fs_root(session->fs)).uid;
}

static int check_command(const struct session *session, const struct fuse_in_header *from,
                         const struct control_command *command, const struct packet *in,
                         bool limited)
{
    const size_t entry_size = strnlen(in->bytes, in->length) + 1;
    if (!command || !command->run)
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
static int begin_task(struct server *server, const struct fuse_in_header *from,
                      const struct packet *in, uint64_t *number)
{
    struct session *const session = server->session;
    const struct control_command *const command =
        in->type < sizeof commands / sizeof *commands ? &commands[in->type] : NULL;
    const bool limited = from->uid && from->uid != session->owner;
    const int rc = check_command(session, from, command, in, limited);
    if (rc || server->stopping)
        return rc ? rc : -ENOTCONN;
    if (!has_room(server, command, from->uid, limited))
        return PACKET_AGAIN;
    if (!(command->needs & NEEDS_HEADROOM))
        headroom_release(&session->headroom);
    else if (!headroom_reserve(&session->headroom))
        return -ENOMEM;
    struct task *task = calloc(1, sizeof *task);
    if (!task && !is_vital(command, limited))
        return -ENOMEM;
    if (!task && atomic_exchange(&server->spare_taken, true))
        return PACKET_AGAIN;
    if (!task)
        task = memset(&server->spare, 0, sizeof *task);

    struct call *const call = &task->call;
    const size_t entry_size = strlen(in->bytes) + 1;
    memcpy(task->entry, in->bytes, entry_size);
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
    task->server = server;
    task->sender = from->pid;
    task->command = command;
    task->number = host_random();
    *number = task->number;
    task->write_check_node = needs_write_check(task) ? from->nodeid : 0;
    session->control.expecting += needs_write_check(task);
    task->next = server->tasks;
    server->tasks = task;
    pthread_cond_signal(&server->changed);
    return needs_write_check(task) && !(command->needs & NEEDS_WHOLE_FS) ? PACKET_CHECK_WRITABLE
                                                                         : PACKET_NONE;
}

static bool is_from(const struct task *task, const struct fuse_in_header *from)
{
    return task->call.caller.uid == from->uid && task->sender == from->pid;
}

/* Context: the lock. Returns the type of the answer, or an error. */
static int carry(struct server *server, const struct fuse_in_header *from, const struct packet *in,
                 struct packet *out)
{
    struct task *task = server->tasks;
    while (task && !(task->number == in->call && is_from(task, from)))
        task = task->next;
    if (!task)
        return -ENOTCONN;
    if (in->type == PACKET_POLL)
        return mailbox_collect(&task->call.mailbox, out) ? (int)out->type : PACKET_NONE;
    if (in->type != PACKET_CANCEL)
        return (int)mailbox_post(&task->call.mailbox, in);
    mailbox_cancel(&task->call.mailbox);
    return PACKET_NONE;
}

/* A packet that finds no answer yet, or no room, waits in the wait queue and not on a worker. */
static void exchange(struct server *server, fuse_req_t req, const struct packet *in)
{
    const struct request *const request = request_current();
    struct packet *const out = (struct packet *)request->scratch;
    memset(out, 0, offsetof(struct packet, bytes));
    uint64_t number = in->call;

    pthread_mutex_lock(&server->daemon.lock);
    const int rc = in->length > PACKET_BYTES ? -EPROTO
                   : in->type < PACKET_POLL  ? begin_task(server, request->in, in, &number)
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
        const struct inode *const itself = session_inode(server->session, request->in->nodeid);
        const struct control_hello hello = {.magic = CONTROL_MAGIC,
                                            .version = CONTROL_VERSION,
                                            .is_daemon = server->session->config.daemon,
                                            .is_root = request->in->nodeid == FUSE_ROOT_ID,
                                            .pid = (uint32_t)getpid(),
                                            .caller = request->in->pid,
                                            .gid = inode_attr(itself).gid,
                                            .pid_namespace = server->pid_namespace};

        fuse_reply_ioctl(req, 0, &hello, sizeof hello);
    } else {
        request_reply(req, -ENOTTY);
    }
}

static bool take_write_check(void *context, const struct fuse_in_header *in)
{
    struct server *const server = context;
    MUTEX_GUARD(&server->daemon.lock);
    /* Callers whose pid is 0 cannot be told apart, so one SETATTR serves all their checks. */
    bool taken = false;
    for (struct task *task = server->tasks; task; task = task->next)
        if (task->write_check_node == in->nodeid && is_from(task, in))
            taken = end_write_check(task);
    return taken;
}

static int graft(void *context, const struct fuse_in_header *in, const char *name, mode_t type,
                 struct inode **out)
{
    struct server *const server = context;
    struct inode *const dir = session_inode(server->session, in->nodeid);
    int rc = -ENODATA;
    MUTEX_GUARD(&server->daemon.lock);
    for (struct task *task = server->tasks; task && rc == -ENODATA; task = task->next)
        if (is_from(task, in))
            rc = graft_take_entry(&task->call, dir, name, type, out);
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
        .daemon = {PTHREAD_MUTEX_INITIALIZER, .save = save,
                   .quota = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL}},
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
    for (struct task *task = server->tasks; task; task = task->next)
        mailbox_cancel(&task->call.mailbox);
    pthread_cond_signal(&server->changed);
    pthread_mutex_unlock(&server->daemon.lock);
    if (server->started)
        pthread_join(server->thread, NULL);
}

void server_free(struct server *server)
{
    free(server);
}
