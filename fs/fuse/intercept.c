#include "fs/fuse/intercept.h"

#include <errno.h>
#include <fcntl.h>

#include "base/thread.h"
#include "fs/core/known.h"
#include "fs/crash/replay.h"
#include "fs/crash/trace.h"

/* What a request acts on, as the fault rules see it. */
enum subject {
    SUBJECT_NONE,
    SUBJECT_INODE,
    SUBJECT_NAME,
};

static const struct {
    enum subject subject;
    enum fault_op op;
    size_t name_at; /* the name's offset in the request's body */
} operations[SESSION_REQUEST_TYPES] = {
    [FUSE_READ] = {SUBJECT_INODE, FAULT_READ, 0},
    [FUSE_COPY_FILE_RANGE] = {SUBJECT_INODE, FAULT_READ, 0},
    [FUSE_WRITE] = {SUBJECT_INODE, FAULT_WRITE, 0},
    [FUSE_FLUSH] = {SUBJECT_INODE, FAULT_CLOSE, 0},
    [FUSE_FSYNC] = {SUBJECT_INODE, FAULT_FSYNC, 0},
    [FUSE_FSYNCDIR] = {SUBJECT_INODE, FAULT_FSYNC, 0},
    [FUSE_SETATTR] = {SUBJECT_INODE, FAULT_TRUNCATE, 0},
    [FUSE_FALLOCATE] = {SUBJECT_INODE, FAULT_FALLOCATE, 0},
    [OPCODE_TMPFILE] = {SUBJECT_INODE, FAULT_CREATE, 0},
    [FUSE_MKNOD] = {SUBJECT_NAME, FAULT_CREATE, sizeof(struct fuse_mknod_in)},
    [FUSE_LINK] = {SUBJECT_NAME, FAULT_CREATE, sizeof(struct fuse_link_in)},
    [FUSE_SYMLINK] = {SUBJECT_NAME, FAULT_CREATE, 0},
    [FUSE_MKDIR] = {SUBJECT_NAME, FAULT_MKDIR, sizeof(struct fuse_mkdir_in)},
    [FUSE_RENAME] = {SUBJECT_NAME, FAULT_RENAME, sizeof(struct fuse_rename_in)},
    [FUSE_RENAME2] = {SUBJECT_NAME, FAULT_RENAME, sizeof(struct fuse_rename2_in)},
    [FUSE_UNLINK] = {SUBJECT_NAME, FAULT_UNLINK, 0},
    [FUSE_RMDIR] = {SUBJECT_NAME, FAULT_UNLINK, 0},
};

static void add_target(struct fault_request *out, const struct request *request, enum fault_op op,
                       uint64_t id, const char *name)
{
    out->targets[out->count++] =
        (struct fault_target){op, session_inode(request->session, id), name_of(name)};
}

static struct fault_request find_targets(const struct request *request)
{
    const unsigned type = request->type;
    const void *const body = request->in + 1;
    struct fault_request out = {0};
    if (operations[type].subject == SUBJECT_NONE ||
        (type == FUSE_SETATTR && !(((const struct fuse_setattr_in *)body)->valid & FATTR_SIZE)))
        return out;
    const char *name = type == OPCODE_TMPFILE ? "#" : "";
    if (operations[type].subject == SUBJECT_NAME)
        name = (const char *)body + operations[type].name_at;
    add_target(&out, request, operations[type].op, request->in->nodeid, name);

    if (type == FUSE_READ) {
        const struct fuse_read_in *const read = body;
        out.offset = read->offset;
        out.length = read->flags & O_DIRECT ? 0 : read->size;
    } else if (type == FUSE_WRITE) {
        const struct fuse_write_in *const write = body;
        /* The kernel ignores a short count for a mapping's pages, and fails a direct write. */
        out.divisible = write->size > 1 && !drain_bytes(request->in) && !(write->flags & O_DIRECT);
    } else if (type == FUSE_COPY_FILE_RANGE) {
        const struct fuse_copy_file_range_in *const copy = body;
        add_target(&out, request, FAULT_WRITE, copy->nodeid_out, "");
        out.copies = true;
    } else if (operations[type].op == FAULT_RENAME) {
        const struct fuse_rename_in *const move = body;
        add_target(&out, request, FAULT_RENAME, move->newdir, name + strlen(name) + 1);
    }
    return out;
}

void intercept_judge(struct request *request)
{
    struct session *const session = request->session;
    const struct fault_request described = find_targets(request);
    const struct inode *const inode =
        described.count ? described.targets[described.count - 1].inode : NULL;
    if (!inode || known_is_killed(inode) || replay_is_output(session->crash, inode))
        return;

    request->clears = session->faults.clears;
    request->crashes = session->faults.crashes;
    request->verdict = faults_judge(&session->faults, session->fs, &described);
    if (request->verdict.delay_ms)
        request->delayed_until = thread_clock() + request->verdict.delay_ms * 1000000;
}

bool intercept_is_delayed(struct request *request)
{
    const struct session *const session = request->session;
    if (request->crashes != session->faults.crashes)
        request->verdict.error = -EIO;
    else if (thread_clock() < request->delayed_until && request->clears == session->faults.clears &&
             !session->stopping)
        return true;
    request->delayed_until = 0;
    return false;
}

static bool names_the_dead(const struct request *request)
{
    for (struct inode *const *inode = request->claimed; *inode; inode++)
        if (known_is_killed(*inode))
            return true;
    const unsigned type = request->type;
    return (type == FUSE_READ || type == FUSE_READLINK || type == FUSE_LSEEK) &&
           known_is_killed(session_inode(request->session, request->in->nodeid));
}

static void tell_trace(const struct request *request)
{
    const bool reads = request->type == FUSE_READ || request->type == FUSE_COPY_FILE_RANGE;
    trace_request(request->session->crash, request->in->pid,
                  reads ? session_inode(request->session, request->in->nodeid) : NULL);
    if (!request->verdict.error)
        return;
    const struct fault_request described = find_targets(request);
    if (described.count) {
        const struct fault_target *const last = &described.targets[described.count - 1];
        trace_refusal(request->session->crash, last->op, last->inode, last->name);
    }
}

/* Lookups still work, and so does the control channel's proof of a right. */
static bool needs_power(const struct request *request)
{
    const struct fuse_setattr_in *const change = (const void *)(request->in + 1);
    const uint32_t fields =
        FATTR_MODE | FATTR_UID | FATTR_GID | FATTR_SIZE | FATTR_ATIME | FATTR_MTIME;
    switch (request->type) {
    case FUSE_SETATTR:
        return change->valid & fields;
    case FUSE_SETXATTR:
    case FUSE_REMOVEXATTR:
        return true;
    case FUSE_IOCTL:
        return request->admitted;
    default:
        break;
    }
    const struct fault_request described = find_targets(request);
    return described.count &&
           !replay_is_output(request->session->crash, described.targets[0].inode);
}

int intercept_refusal(struct request *request)
{
    struct crash *const crash = request->session->crash;
    if (crash)
        tell_trace(request);
    if (crash &&
        (names_the_dead(request) || (request->session->faults.unpowered && needs_power(request))))
        return -EIO;
    if (request->verdict.error && request->type == FUSE_FSYNC)
        crash_flush(crash, request->claimed[0], FLUSH_FAILED, request->in->pid);

    /* No room could be made under mem=, but what is kept for a crash can go. */
    if (crash && request->failure == -ENOSPC && !request->relieved) {
        crash_relieve(crash);
        request->relieved = true;
        request->failure = 0;
    }
    return request->verdict.error;
}
