#include "fs/fuse/dispatch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <unistd.h>

#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/core/inode.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/bridge.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/harvest.h"
#include "fs/fuse/intercept.h"
#include "fs/fuse/mappings.h"
#include "fs/fuse/ops/ops.h"
#include "fs/fuse/purge.h"
#include "fs/fuse/writeback.h"

/* Freeing this much takes long enough that a full mount should know that it is going on. */
#define LONG_FORGET_BLOCKS 8192
#define LARGE_WRITE_BYTES 65536

/* Not an opcode: the control channel's ioctls are counted apart from those of programs. */
#define TYPE_CONTROL (SESSION_REQUEST_TYPES - 1)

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
    [TYPE_CONTROL] = {"control", CLASS_FREE},
};

/* Not ATOMIC_O_TRUNC, which needs OPEN, or AUTO_INVAL_DATA, which drops pages after every write. */
static void op_init(void *context, struct fuse_conn_info *connection)
{
    const struct session *const session = context;
    request_current()->greeted = true;
    bridge_negotiate(connection, FUSE_CAP_ASYNC_READ | FUSE_CAP_DONT_MASK | FUSE_CAP_IOCTL_DIR |
                                     FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO |
                                     FUSE_CAP_EXPORT_SUPPORT | FUSE_CAP_CACHE_SYMLINKS |
                                     FUSE_CAP_EXPLICIT_INVAL_DATA | FUSE_CAP_ASYNC_DIO |
                                     (session->config.writeback ? FUSE_CAP_WRITEBACK_CACHE : 0U) |
                                     (fs_hides_xattrs(session->fs) ? 0U : FUSE_CAP_POSIX_ACL));
    connection->max_write = TRANSFER_MAX;
    connection->max_background = 64;
}

static enum request_class class_of(const struct request *request)
{
    const struct fuse_ioctl_in *const ioctl = (const void *)(request->in + 1);
    if (request->in->opcode == FUSE_IOCTL &&
        (ioctl->cmd == FS_IOC_SETFLAGS || ioctl->cmd == FS_IOC_FSSETXATTR))
        return CLASS_CHANGE;
    if ((request->type == FUSE_FSYNC || request->type == FUSE_FSYNCDIR) && request->session->crash)
        return CLASS_CHANGE;
    return types[request->type].class;
}

/* What the kernel has accepted through a mapping, and a write that has begun, are not refused. */
static bool adds_to_files(const struct request *request)
{
    const void *const body = request->in + 1;
    switch (request->type) {
    case FUSE_WRITE:
        return !request->progress.done && !drain_bytes(request->in);
    case FUSE_FALLOCATE:
        return !(((const struct fuse_fallocate_in *)body)->mode & FALLOC_FL_PUNCH_HOLE);
    case FUSE_COPY_FILE_RANGE:
        return !request->progress.done;
    case FUSE_SYMLINK:
    case FUSE_MKNOD:
    case FUSE_MKDIR:
    case FUSE_LINK:
    case FUSE_SETXATTR:
    case OPCODE_TMPFILE:
        return true;
    default:
        return false;
    }
}

/* libfuse answers ENOMEM by itself if it cannot allocate, and a WRITE needs more than an answer. */
static bool withholds_enomem(struct request *request)
{
    if (request->type == FUSE_INIT)
        return false;
    return request_seek_memory(request) || (request->dropped = request->type == FUSE_WRITE);
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
    const struct fuse_out_header *const header = parts->iov_base;
    struct request *const request = request_current();
    if (header->unique && request) { /* or it is a notification */
        if (header->error == -ENOMEM && withholds_enomem(request))
            return header->len;
        if (class_of(request) == CLASS_CHANGE) {
            attribute_cache_settle_change(request, header->error);
            if (!header->error)
                writeback_note_change(request);
        }
        request_finish(request);
    }
    bridge_amend(context, parts, count);
    return channel_write(fd, parts, count);
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    (void)context;
    return read(fd, buffer, size);
}

int dispatch_open(struct channel *channel, struct session *session, int fd)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    struct fuse_lowlevel_ops ops = {.init = op_init};
    ops_add_names(&ops);
    ops_add_attributes(&ops);
    /* Without a handler each kind of request is refused once, and the kernel sends no more. */
    if (!fs_hides_xattrs(session->fs))
        ops_add_xattrs(&ops);
    ops_add_data(&ops);
    ops_add_ioctl(&ops);
    if (session->crash)
        ops_add_fsync(&ops);
    bridge_add_tmpfile(&ops);

    char program[] = "rcufs";
    char debug[] = "-odebug";
    char allow_root[] = "-oallow_root";
    char *words[4] = {program};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, words);
    if (session->config.debug)
        words[arguments.argc++] = debug;
    if (session->config.allow_root)
        words[arguments.argc++] = allow_root;

    struct fuse_session *const fuse = fuse_session_new(&arguments, &ops, sizeof ops, session);
    fuse_opt_free_args(&arguments);
    /* Not fuse_session_mount("/dev/fd/N"), which opens /dev/null: that may be in the mount. */
    const int rc = fuse ? fuse_session_custom_io(fuse, &io, fd) : -ENOMEM;
    if (!rc)
        *channel = (struct channel){fd, fuse};
    else if (fuse)
        fuse_session_destroy(fuse);
    return rc;
}

const char *dispatch_type_name(unsigned type)
{
    return type < SESSION_REQUEST_TYPES ? types[type].name : NULL;
}

/* Opcodes from the future share type 0, which has no name. */
static unsigned type_of(const struct fuse_in_header *in)
{
    if (in->opcode == OPCODE_COPY_FILE_RANGE_64)
        return FUSE_COPY_FILE_RANGE;
    if (in->opcode == FUSE_IOCTL &&
        _IOC_TYPE(((const struct fuse_ioctl_in *)(in + 1))->cmd) == SESSION_IOCTL_TYPE)
        return TYPE_CONTROL;
    return in->opcode < TYPE_CONTROL ? in->opcode : 0;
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
    } else if (in->opcode == FUSE_BATCH_FORGET) {
        const struct fuse_batch_forget_in *const batch = (const void *)(in + 1);
        const struct fuse_forget_one *const items = (const void *)(batch + 1);
        for (uint32_t i = 0; i < batch->count; i++)
            forget(session, items[i].nodeid, items[i].nlookup);
    } else if (in->opcode == OPCODE_STATX) {
        ops_statx(request);
    } else if (in->opcode == FUSE_INTERRUPT || !types[request->type].name) {
        /* No request waits long enough to interrupt. A newer libfuse must not go past the table. */
        request_send(request, -ENOSYS, NULL, 0);
    } else {
        request_handle(request);
    }
}

/* The second inode that a change names, or 0. */
static fuse_ino_t other_id(const struct request *request)
{
    const void *const body = request->in + 1;
    switch (request->type) {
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

/* A lookup of the inode itself comes from a file handle, so its node id can be anything. */
static bool admit(struct request *request, enum request_class class)
{
    const struct session *const session = request->session;
    const struct fuse_in_header *const in = request->in;
    if (class == CLASS_CHANGE && !fs_try_enter(session->fs, &request->pass))
        return false;
    const bool by_handle = in->opcode == FUSE_LOOKUP && in->nodeid != FUSE_ROOT_ID &&
                           ops_names_itself((const char *)(in + 1));
    struct inode *const first =
        by_handle ? export_recall(session->fs, in->nodeid) : held(session, in->nodeid);
    const fuse_ino_t second = other_id(request);
    request->admitted = (!first || claim(request, class, first)) &&
                        (!second || claim(request, class, held(session, second)));
    if (!request->admitted)
        dismiss(request, class);
    return request->admitted;
}

static void refuse(struct request *request, int rc)
{
    if (request->type != FUSE_WRITE) {
        request_send(request, rc, NULL, 0);
        return;
    }
    if (drain_bytes(request->in)) {
        mappings_drop_pages(request->session, request->claimed[0], 0);
        crash_widen_sync(request->session->crash, request->claimed[0]);
    }
    purge_answer(request, rc);
}

static enum request_wait handle(struct request *request)
{
    struct session *const session = request->session;
    if (!request->begun) {
        request->begun = true;
        request->type = type_of(request->in);
        bridge_translate(request);
        atomic_fetch_add_explicit(
            &session->counts[cpu_slot(session->count_slots)].types[request->type].count, 1,
            memory_order_relaxed);
        if (faults_are_armed(&session->faults))
            intercept_judge(request);
    }
    /* It has no claims yet, so it holds up no copy. */
    if ((request->delayed_until && intercept_is_delayed(request)) ||
        (session->crash && harvest_is_due(request)))
        return request->wait = WAIT_RETRY;
    if (!request->admitted && writeback_delays(request))
        return request->wait = WAIT_RETRY;
    const enum request_class class = class_of(request);
    if (class != CLASS_FREE && !request->admitted && !admit(request, class))
        return request->wait = WAIT_RETRY;
    request->wait = WAIT_NONE;
    const int refusal = session->crash || request->verdict.error ? intercept_refusal(request) : 0;
    if (refusal)
        refuse(request, refusal);
    else if (!adds_to_files(request) || headroom_reserve(&session->headroom))
        process(request);
    else if (!request_seek_memory(request))
        refuse(request, -ENOMEM);
    if (request->dropped)
        ops_drop_write(request);
    /* A LOOKUP waits for a helper's lookup, which would wait for a freeze that waits for it. */
    if (request->wait && request->type == FUSE_LOOKUP)
        dismiss(request, class);
    /* A change that has to wait keeps its claims, so that no copy sees half of it. */
    if (request->wait)
        return request->wait;
    request_finish(request);
    if (request->admitted)
        dismiss(request, class);
    if (drain_bytes(request->in))
        session->mapped_ended += drain_bytes(request->in);
    if (class == CLASS_CHANGE)
        mappings_review(session);
    /* The page faults for the next large write overlap with the writer's own copying. */
    if (request->type == FUSE_WRITE && request->progress.done >= LARGE_WRITE_BYTES)
        fs_prepare_write(session->fs, (uint32_t)request->progress.done);
    if (class == CLASS_CHANGE || request->type == FUSE_FORGET || request->type == FUSE_BATCH_FORGET)
        session_request_trim(session);
    return WAIT_NONE;
}

enum request_wait dispatch(struct request *request)
{
    if (!request->handled && handle(request))
        return request->wait;
    request->handled = true;

    if (request->follow_up)
        request->follow_up(request);
    const bool pending =
        request->follow_up || (request->errand && !errand_collect(&request->errand));
    return request->wait = pending ? WAIT_RETRY : WAIT_NONE;
}
