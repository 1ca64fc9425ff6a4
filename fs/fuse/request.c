#include <errno.h>
#include <sys/eventfd.h>

#include "dcache/percpu/thread.h"
#include "fs/core/inode.h"
#include "fs/core/kernel.h"
#include "fs/fuse/internal.h"

/* Freeing this much takes long enough that a full mount should know that it is going on. */
#define LONG_FORGET_BLOCKS 8192

enum request_class {
    CLASS_FREE, /* touches nothing that a rollback changes in place */
    CLASS_OBSERVE,
    CLASS_CHANGE,
};

static const struct {
    const char *name;
    enum request_class class;
} types[SESSION_REQUEST_TYPES] = {
    [FUSE_LOOKUP] = {"lookup", CLASS_OBSERVE},
    [FUSE_FORGET] = {"forget", CLASS_OBSERVE},
    [FUSE_GETATTR] = {"getattr", CLASS_OBSERVE},
    [FUSE_SETATTR] = {"setattr", CLASS_CHANGE},
    [FUSE_READLINK] = {"readlink", CLASS_FREE},
    [FUSE_SYMLINK] = {"symlink", CLASS_CHANGE},
    [FUSE_MKNOD] = {"mknod", CLASS_CHANGE},
    [FUSE_MKDIR] = {"mkdir", CLASS_CHANGE},
    [FUSE_UNLINK] = {"unlink", CLASS_CHANGE},
    [FUSE_RMDIR] = {"rmdir", CLASS_CHANGE},
    [FUSE_RENAME] = {"rename", CLASS_CHANGE},
    [FUSE_LINK] = {"link", CLASS_CHANGE},
    [FUSE_OPEN] = {"open", CLASS_FREE},
    [FUSE_READ] = {"read", CLASS_FREE},
    [FUSE_WRITE] = {"write", CLASS_CHANGE},
    [FUSE_STATFS] = {"statfs", CLASS_FREE},
    [FUSE_RELEASE] = {"release", CLASS_FREE},
    [FUSE_FSYNC] = {"fsync", CLASS_FREE},
    [FUSE_SETXATTR] = {"setxattr", CLASS_CHANGE},
    [FUSE_GETXATTR] = {"getxattr", CLASS_OBSERVE},
    [FUSE_LISTXATTR] = {"listxattr", CLASS_OBSERVE},
    [FUSE_REMOVEXATTR] = {"removexattr", CLASS_CHANGE},
    [FUSE_FLUSH] = {"flush", CLASS_FREE},
    [FUSE_INIT] = {"init", CLASS_FREE},
    [FUSE_OPENDIR] = {"opendir", CLASS_FREE},
    [FUSE_READDIR] = {"readdir", CLASS_OBSERVE},
    [FUSE_RELEASEDIR] = {"releasedir", CLASS_FREE},
    [FUSE_FSYNCDIR] = {"fsyncdir", CLASS_FREE},
    [FUSE_CREATE] = {"create", CLASS_FREE},
    [FUSE_INTERRUPT] = {"interrupt", CLASS_FREE},
    [FUSE_IOCTL] = {"ioctl", CLASS_FREE},
    [FUSE_POLL] = {"poll", CLASS_FREE},
    [FUSE_BATCH_FORGET] = {"batch_forget", CLASS_OBSERVE},
    [FUSE_FALLOCATE] = {"fallocate", CLASS_CHANGE},
    [FUSE_READDIRPLUS] = {"readdirplus", CLASS_OBSERVE},
    [FUSE_RENAME2] = {"rename2", CLASS_CHANGE},
    [FUSE_LSEEK] = {"lseek", CLASS_FREE},
    [FUSE_COPY_FILE_RANGE] = {"copy_file_range", CLASS_CHANGE},
    [OPCODE_TMPFILE] = {"tmpfile", CLASS_CHANGE},
    [OPCODE_STATX] = {"statx", CLASS_FREE},
};

static _Thread_local struct request *current;

const char *session_request_name(unsigned type)
{
    return type < SESSION_REQUEST_TYPES ? types[type].name : NULL;
}

/* Opcodes from the future share type 0, which has no name. */
static unsigned type_of(const struct request *request)
{
    if (request->tmpfile)
        return OPCODE_TMPFILE;
    return request->in->opcode < SESSION_REQUEST_TYPES ? request->in->opcode : 0;
}

struct request *request_current(void)
{
    return current;
}

void request_finish(const struct request *request)
{
    const struct session *const session = request->session;
    atomic_fetch_add_explicit(
        &session->counts[cpu_slot(session->count_slots)].types[type_of(request)].nanoseconds,
        thread_clock() - request->arrival, memory_order_relaxed);
}

bool request_defer(fuse_req_t req, int rc)
{
    if (rc == -EAGAIN) {
        current->wait = WAIT_DATA;
    } else if (rc == -ENOSPC && !current->last_try) {
        current->wait = WAIT_SPACE;
    } else {
        if (rc == -ENOSPC)
            kernel_note_refusal(current->session->fs);
        request_finish(current);
        return false;
    }
    fuse_reply_none(req);
    return true;
}

void request_reply(fuse_req_t req, int rc)
{
    if (!request_defer(req, rc))
        fuse_reply_err(req, -rc);
}

void request_send(const struct request *request, int rc, struct iovec *parts, unsigned count)
{
    struct fuse_out_header header = {sizeof header, rc, request->in->unique};
    parts[0] = (struct iovec){&header, sizeof header};
    for (unsigned i = 1; i < count; i++)
        header.len += (uint32_t)parts[i].iov_len;

    /* This fails only if the request or the connection is gone. */
    (void)port_write(request->port->fd, parts, (int)count);
    parts[0].iov_base = NULL;
}

static void forget(struct session *session, fuse_ino_t id, uint64_t count)
{
    struct inode *const inode = session_inode(session, id);
    struct stat attributes;
    inode_stat(inode, &attributes);

    const bool is_long = attributes.st_blocks >= LONG_FORGET_BLOCKS;
    if (is_long)
        session->long_forgets++;
    kernel_forget(session->fs, inode, count);
    if (is_long)
        session->long_forgets--;
}

/* libfuse would drop a FORGET for which it cannot allocate, and keeps INTERRUPTs in a list. */
static void process(struct request *request)
{
    struct session *const session = request->session;
    struct fuse_in_header *const in = request->in;

    if (in->opcode == FUSE_FORGET) {
        forget(session, in->nodeid, ((const struct fuse_forget_in *)(in + 1))->nlookup);
        request_finish(request);
    } else if (in->opcode == FUSE_BATCH_FORGET) {
        const struct fuse_batch_forget_in *const batch = (const void *)(in + 1);
        const struct fuse_forget_one *const items = (const void *)(batch + 1);
        for (uint32_t i = 0; i < batch->count; i++)
            forget(session, items[i].nodeid, items[i].nlookup);
        request_finish(request);
    } else if (in->opcode == FUSE_INTERRUPT) {
        /* No request waits for long. The kernel stops asking once this reaches the right port. */
        struct iovec header;
        request_send(request, -ENOSYS, &header, 1);
    } else {
        current = request;
        fuse_session_process_buf(request->port->fuse,
                                 &(struct fuse_buf){.size = in->len, .mem = in});
        current = NULL;
    }
}

void session_stir(struct session *session)
{
    if (!atomic_load(&session->stirred) && !atomic_exchange(&session->stirred, true))
        eventfd_write(session->stir, 1);
}

void request_attempt(struct request *request)
{
    struct session *const session = request->session;
    const unsigned type = type_of(request);
    unsigned pass;

    request->wait = WAIT_NONE;
    if (types[type].class == CLASS_FREE) {
        process(request);
    } else if (types[type].class == CLASS_CHANGE && fs_try_enter(session->fs, &pass)) {
        process(request);
        fs_leave(session->fs, pass);
        session_stir(session);
    } else if (types[type].class == CLASS_OBSERVE && gate_try_enter(&session->observers, &pass)) {
        process(request);
        gate_leave(&session->observers, pass);
        if (type == FUSE_FORGET || type == FUSE_BATCH_FORGET)
            session_stir(session);
    } else {
        request->wait = WAIT_GATE;
    }
}

void request_serve(struct request *request)
{
    struct session *const session = request->session;

    bridge_translate(request);
    atomic_fetch_add_explicit(
        &session->counts[cpu_slot(session->count_slots)].types[type_of(request)].count, 1,
        memory_order_relaxed);
    request_attempt(request);
    if (request->wait)
        parking_add(session->parking, request);
}
