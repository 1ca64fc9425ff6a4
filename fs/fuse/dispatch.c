#include <errno.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/core/inode.h"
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
    [FUSE_FORGET] = {"forget", CLASS_FREE},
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
    [FUSE_BATCH_FORGET] = {"batch_forget", CLASS_FREE},
    [FUSE_FALLOCATE] = {"fallocate", CLASS_CHANGE},
    [FUSE_READDIRPLUS] = {"readdirplus", CLASS_OBSERVE},
    [FUSE_RENAME2] = {"rename2", CLASS_CHANGE},
    [FUSE_LSEEK] = {"lseek", CLASS_FREE},
    [FUSE_COPY_FILE_RANGE] = {"copy_file_range", CLASS_CHANGE},
    [OPCODE_TMPFILE] = {"tmpfile", CLASS_CHANGE},
    [OPCODE_STATX] = {"statx", CLASS_OBSERVE},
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
    if (request->in->opcode == OPCODE_COPY_FILE_RANGE_64)
        return FUSE_COPY_FILE_RANGE;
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
    if (rc == -EWOULDWAIT) {
        current->wait = WAIT_DATA;
    } else if (rc == -ENOSPC && !current->last_try) {
        current->wait = WAIT_SPACE;
    } else {
        if (rc == -ENOSPC)
            fs_note_refusal(current->session->fs);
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
    (void)channel_write(request->channel->fd, parts, (int)count);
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
    export_forget(session->fs, inode, count);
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
    } else if (in->opcode == OPCODE_STATX) {
        ops_statx(request);
    } else if (in->opcode == FUSE_INTERRUPT || !types[type_of(request)].name) {
        /* A newer libfuse may have a handler for what the table lacks. No request waits for long.
         */
        struct iovec header;
        request_send(request, -ENOSYS, &header, 1);
    } else {
        current = request;
        fuse_session_process_buf(request->channel->fuse,
                                 &(struct fuse_buf){.size = in->len, .mem = in});
        current = NULL;
    }
}

void session_stir(struct session *session)
{
    if (!atomic_load(&session->stirred) && !atomic_exchange(&session->stirred, true))
        eventfd_write(session->stir, 1);
}

static enum request_class class_of(const struct request *request)
{
    const struct fuse_ioctl_in *const ioctl = (const void *)(request->in + 1);
    if (request->in->opcode == FUSE_IOCTL &&
        (ioctl->cmd == FS_IOC_SETFLAGS || ioctl->cmd == FS_IOC_FSSETXATTR))
        return CLASS_CHANGE;
    return types[type_of(request)].class;
}

/* The second inode that a change names, or 0. */
static fuse_ino_t other_id(const struct request *request)
{
    const void *const body = request->in + 1;
    switch (type_of(request)) {
    case FUSE_RENAME:
    case FUSE_RENAME2:
        return ((const struct fuse_rename_in *)body)->newdir;
    case FUSE_LINK:
        return ((const struct fuse_link_in *)body)->oldnodeid;
    case FUSE_COPY_FILE_RANGE:
        return ((const struct fuse_copy_file_range_in *)body)->nodeid_out;
    default:
        return 0;
    }
}

static enum claim claim_for(enum request_class class)
{
    return class == CLASS_CHANGE ? CLAIM_WRITE : CLAIM_READ;
}

static void dismiss(struct request *request, enum request_class class)
{
    struct fs *const fs = request->session->fs;
    for (struct inode **inode = request->claimed; *inode; *inode++ = NULL) {
        freeze_unclaim(*inode, claim_for(class));
        inode_put(fs, *inode);
    }
    if (class == CLASS_CHANGE)
        fs_leave(fs, request->pass);
    request->admitted = false;
}

/* Takes over a reference, since the kernel may forget the inode as soon as it has the reply. */
static bool claim(struct request *request, enum request_class class, struct inode *inode)
{
    if (!freeze_try_claim(request->session->fs, inode, claim_for(class))) {
        inode_put(request->session->fs, inode);
        return false;
    }
    request->claimed[request->claimed[0] != NULL] = inode;
    return true;
}

static struct inode *held(const struct session *session, fuse_ino_t id)
{
    inode_get(session_inode(session, id));
    return session_inode(session, id);
}

/* A lookup of "." comes from a file handle, so its node id can be anything. */
static bool admit(struct request *request, enum request_class class)
{
    const struct session *const session = request->session;
    const struct fuse_in_header *const in = request->in;
    if (class == CLASS_CHANGE && !fs_try_enter(session->fs, &request->pass))
        return false;
    const bool by_handle = in->opcode == FUSE_LOOKUP && in->nodeid != FUSE_ROOT_ID &&
                           !strcmp((const char *)(in + 1), ".");
    struct inode *const first =
        by_handle ? export_recall(session->fs, in->nodeid) : held(session, in->nodeid);
    const fuse_ino_t second = other_id(request);
    request->admitted = (!first || claim(request, class, first)) &&
                        (!second || claim(request, class, held(session, second)));
    if (!request->admitted)
        dismiss(request, class);
    return request->admitted;
}

void request_attempt(struct request *request)
{
    struct session *const session = request->session;
    const enum request_class class = class_of(request);
    if (class != CLASS_FREE && !request->admitted && !admit(request, class)) {
        request->wait = WAIT_RETRY;
        return;
    }
    request->wait = WAIT_NONE;
    process(request);
    /* A change that has to wait keeps its claims, so that no copy sees half of it. */
    if (request->wait)
        return;
    if (request->admitted)
        dismiss(request, class);
    if (drain_bytes(request->in))
        session->mapped_ended += drain_bytes(request->in);
    if (class == CLASS_CHANGE || type_of(request) == FUSE_FORGET ||
        type_of(request) == FUSE_BATCH_FORGET)
        session_stir(session);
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
        wait_queue_add(session->waiting, request);
}
