#include "fs/fuse/intercept.h"

#include <errno.h>
#include <fcntl.h>

#include "base/thread.h"
#include "fs/core/known.h"
#include "fs/crash/replay.h"
#include "fs/crash/trace.h"

static void add_target(struct fault_request *out, const struct request *request, enum fault_op op,
                       uint64_t id, const char *name)
{
    out->targets[out->count++] =
        (struct fault_target){op, session_inode(request->session, id), name_of(name)};
}

static void add_rename(struct fault_request *out, const struct request *request, size_t header)
{
    const struct fuse_rename_in *const body = (const void *)(request->in + 1);
    const char *const from = (const char *)body + header;
    add_target(out, request, FAULT_RENAME, request->in->nodeid, from);
    add_target(out, request, FAULT_RENAME, body->newdir, from + strlen(from) + 1);
}

static void find_targets(const struct request *request, struct fault_request *out)
{
    const uint64_t id = request->in->nodeid;
    const void *const body = request->in + 1;
    const char *const bytes = body;
    const struct fuse_read_in *const read = body;
    const struct fuse_write_in *const write = body;

    switch (request->type) {
    case FUSE_READ:
        add_target(out, request, FAULT_READ, id, "");
        out->offset = read->offset;
        out->length = read->flags & O_DIRECT ? 0 : read->size;
        break;
    case FUSE_COPY_FILE_RANGE:
        add_target(out, request, FAULT_READ, id, "");
        add_target(out, request, FAULT_WRITE,
                   ((const struct fuse_copy_file_range_in *)body)->nodeid_out, "");
        out->copies = true;
        break;
    case FUSE_WRITE:
        add_target(out, request, FAULT_WRITE, id, "");
        /* The kernel takes a short count for a mapping's pages as whole, and fails a direct write.
         */
        out->divisible = write->size > 1 && !drain_bytes(request->in) && !(write->flags & O_DIRECT);
        break;
    case FUSE_FLUSH:
        add_target(out, request, FAULT_CLOSE, id, "");
        break;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
        add_target(out, request, FAULT_FSYNC, id, "");
        break;
    case FUSE_MKNOD:
        add_target(out, request, FAULT_CREATE, id, bytes + sizeof(struct fuse_mknod_in));
        break;
    case FUSE_LINK:
        add_target(out, request, FAULT_CREATE, id, bytes + sizeof(struct fuse_link_in));
        break;
    case FUSE_SYMLINK:
        add_target(out, request, FAULT_CREATE, id, bytes);
        break;
    case OPCODE_TMPFILE:
        add_target(out, request, FAULT_CREATE, id, "#");
        break;
    case FUSE_MKDIR:
        add_target(out, request, FAULT_MKDIR, id, bytes + sizeof(struct fuse_mkdir_in));
        break;
    case FUSE_RENAME:
        add_rename(out, request, sizeof(struct fuse_rename_in));
        break;
    case FUSE_RENAME2:
        add_rename(out, request, sizeof(struct fuse_rename2_in));
        break;
    case FUSE_UNLINK:
    case FUSE_RMDIR:
        add_target(out, request, FAULT_UNLINK, id, bytes);
        break;
    case FUSE_SETATTR:
        if (((const struct fuse_setattr_in *)body)->valid & FATTR_SIZE)
            add_target(out, request, FAULT_TRUNCATE, id, "");
        break;
    case FUSE_FALLOCATE:
        add_target(out, request, FAULT_FALLOCATE, id, "");
        break;
    default:
        break;
    }
}

void intercept_judge(struct request *request)
{
    struct session *const session = request->session;
    struct fault_request described = {0};
    find_targets(request, &described);
    const struct inode *const inode =
        described.count ? described.targets[described.count - 1].inode : NULL;
    if (!inode || known_is_killed(inode) || replay_is_output(session->crash, inode))
        return;

    request->clears = session->faults.clears;
    request->crashes = session->faults.crashes;
    const struct fault_verdict verdict = faults_judge(&session->faults, session->fs, &described);
    request->verdict = verdict;
    request->injected = verdict.error;
    if (verdict.delay_ms)
        request->delayed_until = thread_clock() + verdict.delay_ms * 1000000;
}

bool intercept_is_delayed(struct request *request)
{
    const struct session *const session = request->session;
    if (request->crashes != session->faults.crashes)
        request->injected = -EIO;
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
    struct fault_request described = {0};
    if (request->injected)
        find_targets(request, &described);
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
    struct fault_request described = {0};
    find_targets(request, &described);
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
    if (request->injected && request->type == FUSE_FSYNC)
        crash_flush(crash, request->claimed[0], FLUSH_FAILED, request->in->pid);

    /* No room could be made under mem=, but what is kept for a crash can go. */
    if (crash && request->failure == -ENOSPC && !request->relieved) {
        crash_relieve(crash);
        request->relieved = true;
        request->failure = 0;
    }
    return request->injected;
}
