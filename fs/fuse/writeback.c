#include "fs/fuse/writeback.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/xattr.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/file.h"
#include "fs/core/inode.h"
#include "fs/core/inode_node.h"
#include "fs/core/known.h"
#include "fs/core/xattrs.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/caller_state.h"
#include "fs/fuse/errand.h"
#include "fs/fuse/mappings.h"
#include "fs/fuse/notifier.h"

#define SMALL_WRITE_MAX 16384
/* The kernel writes a smaller file back in one pass. */
#define ONE_PASS_BYTES (1 << 20)
#define CHASE_NS 20000000
#define WRITE_PAUSE_MS 250 /* the kernel throttles a writer for up to 200 ms at a time */
#define CLOSING_ROUNDS 20  /* a mapping that is in use brings pages for good */

int writeback_check(const struct session *session, struct error *error)
{
    if (!session->config.writeback)
        return 0;
    /* Older kernels would take the offset of expire_blocks() for the file's new size. */
    if (session->greeting.words[1] < MINOR_OF_LINUX_6_1 ||
        !(session->kernel_flags & FUSE_WRITEBACK_CACHE))
        return error_set(error, -EOPNOTSUPP, "writeback needs Linux 6.1 or later");
    return 0;
}

static int expire_file(void *session, struct inode *inode)
{
    attribute_cache_expire(session, inode);
    return 0;
}

void writeback_review(struct session *session)
{
    if (!session->config.writeback || session->full || fs_room(session->fs, false).space > 0 ||
        fs_room(session->fs, true).space > 0 || atomic_exchange(&session->full, true))
        return;
    /* Without memory for the list of files, the next change tries again. */
    if (known_visit_files(session->fs, expire_file, session))
        session->full = false;
}

void writeback_close(struct session *session)
{
    if (!session->config.writeback)
        return;
    session->closed = true;
    (void)known_visit_files(session->fs, expire_file, session);
}

/* A write(2) that has begun will succeed, and only its pages show that it goes on. */
void writeback_await_writers(struct session *session)
{
    if (!session->config.writeback || !session->config.outlasts)
        return;
    struct pollfd ended = {.fd = session->connection};
    for (unsigned round = 0; round < CLOSING_ROUNDS; round++) {
        const uint64_t before = session->mapped_ended;
        if (poll(&ended, 1, WRITE_PAUSE_MS))
            break;
        mappings_flush(session);
        if (session->mapped_ended == before)
            break;
    }
}

/* A file has lost pages if the daemon had no memory for them, and more would follow. */
static bool stops_writers(struct session *session, const struct inode *inode)
{
    if (session->full && fs_room(session->fs, true).space > 0) {
        session->full = false;
        writeback_review(session); /* a change in between has skipped its review */
    }
    return session->full || session->closed || file_is_damaged(inode);
}

int writeback_refusal(const struct request *request, struct inode *inode)
{
    struct session *const session = request->session;
    const struct fuse_getattr_in *const body = (const void *)(request->in + 1);
    if (!session->config.writeback || !(body->getattr_flags & FUSE_GETATTR_FH) ||
        !S_ISREG(inode_mode(inode)) || !stops_writers(session, inode))
        return 0;

    /*
     * After a reply that could not be cached, a read at the end of the file sends the same request.
     * A request that has waited for space has been found to be a write's already.
     */
    const pid_t thread = session_caller(session, request->in);
    if (!request->space_until && thread &&
        caller_state_only_reads(thread, session->mount.device, inode_node(inode)->ino))
        return 0;
    return session->closed ? -ENOTCONN : session->full ? -ENOSPC : -ENOMEM;
}

/*
 * A store of no bytes beyond the end of a file takes no lock and leaves the mode valid, so writes
 * go on without requests. But stat(2) has to ask, and the kernel ignores the replies on their way.
 */
static void expire_blocks(const struct request *request)
{
    const struct {
        struct fuse_out_header header;
        struct fuse_notify_store_out body;
    } message = {{sizeof message, FUSE_NOTIFY_STORE, 0},
                 {.nodeid = request->in->nodeid, .offset = INT64_MAX - 1}};
    (void)!write(request->channel->fd, &message, sizeof message);
}

static _Atomic uint64_t *writer_slot(const struct request *request)
{
    return &request->session->writers[request->in->nodeid / 64 % SESSION_WRITERS];
}

static uint64_t writer_key(const struct request *request)
{
    return request->in->nodeid ^ (uint64_t)request->in->pid << 40;
}

void writeback_note_getxattr(const struct request *request, struct inode *inode, const char *name,
                             size_t size)
{
    /* Programs that want the capabilities give a buffer. */
    if (!request->session->config.writeback || size || strcmp(name, XATTR_NAME_CAPS) != 0 ||
        !S_ISREG(inode_mode(inode)))
        return;
    export_mark(inode, CACHE_WRITTEN);
    export_mark(inode, CACHE_MAYBE_DIRTY);
    *writer_slot(request) = writer_key(request);
    if (stops_writers(request->session, inode))
        attribute_cache_expire(request->session, inode);
    else
        expire_blocks(request);
}

/* Whether the request is a stat(2) or a permission check, as opposed to a read or a write. */
static bool is_stat(const struct request *request)
{
    const struct fuse_getattr_in *const body = (const void *)(request->in + 1);
    return (request->type == FUSE_GETATTR || request->type == OPCODE_STATX) &&
           !(body->getattr_flags & FUSE_GETATTR_FH);
}

/*
 * A collection is an invalidation, which may come at any moment until it ends. The kernel would
 * then ignore the reply that brings the ACL's mode, and check a permission against the old one.
 * This and start_collection() each set their mark before they look for the other's.
 */
static bool acl_meets_collection(const struct request *request)
{
    const char *const name = (const char *)(request->in + 1) + FUSE_COMPAT_SETXATTR_IN_SIZE;
    if (strcmp(name, XATTR_ACL_ACCESS) != 0)
        return false;
    struct inode *const inode = session_inode(request->session, request->in->nodeid);
    export_mark(inode, CACHE_NEW_MODE);
    return export_has_mark(inode, CACHE_COLLECTING);
}

/* An invalidation writes dirty pages back. Only those new to the file change its blocks. */
static struct errand *start_collection(const struct request *request, struct inode *inode)
{
    const uint64_t size = inode_attr(inode).size;
    const uint64_t first = file_has_hole(inode, 0, size) ? 0 : size;
    export_mark(inode, CACHE_COLLECTING);
    struct errand *const collection =
        request->type == FUSE_LSEEK || !export_has_mark(inode, CACHE_NEW_MODE)
            ? notifier_drop_pages(request->session, inode, first, UINT64_MAX, CACHE_COLLECTING)
            : NULL;
    if (!collection)
        (void)export_unmark(inode, CACHE_COLLECTING);
    return collection;
}

static bool needs_collection(const struct request *request, const struct inode *inode)
{
    /* A wrong hole would lose data, so this does not rely on guessing that the file is clean. */
    if (request->type == FUSE_LSEEK)
        return export_has_mark(inode, CACHE_WRITTEN) && !request->failure;
    /* The invalidation makes the kernel ignore this reply, so it must not bring a new mode. */
    return export_has_mark(inode, CACHE_MAYBE_DIRTY) &&
           !export_has_mark(inode, CACHE_NEW_MODE | CACHE_COLLECTING) &&
           *writer_slot(request) != writer_key(request);
}

bool writeback_delays(struct request *request)
{
    struct session *const session = request->session;
    if (!session->config.writeback)
        return false;
    if (request->type == FUSE_SETXATTR)
        return acl_meets_collection(request);
    if (!is_stat(request) && request->type != FUSE_LSEEK)
        return false;
    struct inode *const inode = session_inode(session, request->in->nodeid);
    if (!request->errand) {
        if (!needs_collection(request, inode))
            return false;
        if (!request->queued)
            return true;
        /* The mark goes first, so that a write which the collection misses sets it again. */
        (void)export_unmark(inode, CACHE_MAYBE_DIRTY);
        request->errand = start_collection(request, inode);
    }
    const struct page_drop *const collection = (struct page_drop *)request->errand;
    const bool is_running = collection && !collection->errand.done;
    if (collection && !is_running && !collection->rc)
        return false;
    /* A writer can stay ahead of the collection for good, but not while lseek(2) locks the file. */
    const bool is_chase = request->type != FUSE_LSEEK && export_has_mark(inode, CACHE_MAYBE_DIRTY);
    if (is_running && (!is_chase || thread_clock() - collection->errand.began < CHASE_NS))
        return true;
    export_mark(inode, CACHE_MAYBE_DIRTY);
    request->failure = -EAGAIN;
    return false;
}

bool writeback_amend(const struct request *request, struct inode *inode, struct stat *attributes)
{
    if (!request->session->config.writeback || !S_ISREG(attributes->st_mode))
        return true;
    const bool is_dirty = export_has_mark(inode, CACHE_MAYBE_DIRTY | CACHE_COLLECTING);
    if (is_dirty && !attributes->st_blocks)
        attributes->st_blocks = 1;
    if (stops_writers(request->session, inode))
        return false;
    if (!is_dirty)
        return true;

    /* The blocks are not final. A write asks for security.capability next, which expires them. */
    if (!is_stat(request))
        return request->type == FUSE_GETATTR;
    if (!export_has_mark(inode, CACHE_NEW_MODE))
        expire_blocks(request);
    return false;
}

void writeback_amend_change(const struct request *request, const struct inode *inode,
                            struct inode_change *change)
{
    /* The kernel sends no times with a truncate(2) to the same size, and keeps its own. */
    if (!request->session->config.writeback ||
        (change->fields & (CHANGE_SIZE | CHANGE_MTIME)) != CHANGE_SIZE)
        return;
    struct stat now;
    inode_stat(inode, &now);
    change->mtime = now.st_mtim;
    if (!(change->fields & CHANGE_CTIME))
        change->ctime = now.st_ctim;
    change->fields |= CHANGE_MTIME | CHANGE_CTIME;
}

void writeback_note_setattr(const struct request *request, struct inode *inode)
{
    const struct fuse_setattr_in *const body = (const void *)(request->in + 1);
    /* The kernel has written every page back before it sends a SETATTR of these kinds. */
    const bool is_clean = body->valid & (FATTR_MODE | FATTR_UID | FATTR_GID) ||
                          (body->valid & FATTR_SIZE && !body->size);
    if (!request->session->config.writeback)
        return;
    if (is_clean)
        (void)export_unmark(inode, CACHE_MAYBE_DIRTY);
    /* The kernel may ignore the reply to a GETATTR, but it always takes the mode from this one. */
    if (body->valid & (FATTR_MODE | FATTR_UID | FATTR_GID | FATTR_SIZE))
        (void)export_unmark(inode, CACHE_NEW_MODE);
    /*
     * The times alone follow an unlink, for which the kernel lowers its own link count. It has
     * lowered that twice if it had just been given the new count.
     */
    if ((body->valid & ~(uint32_t)FATTR_FH) == (FATTR_MTIME | FATTR_CTIME))
        attribute_cache_settle(request, inode, request->in->pid);
}

void writeback_note_change(const struct request *request)
{
    struct session *const session = request->session;
    if (!session->config.writeback)
        return;
    const unsigned type = request->type;
    struct inode *const inode = request->claimed[type == FUSE_COPY_FILE_RANGE];
    if (type != FUSE_WRITE && type != FUSE_COPY_FILE_RANGE && type != FUSE_FALLOCATE)
        return;

    /* Nothing tells of a close(2), but it leaves a small file clean. The next write marks it again.
     */
    const struct node_attr attr = inode_attr(inode);
    if (attr.blocks && attr.size < ONE_PASS_BYTES && export_unmark(inode, CACHE_MAYBE_DIRTY))
        attribute_cache_expire(session, inode);
    /* The writer may be waiting for this very reply. */
    writeback_review(session);
}

void writeback_count(const struct request *request)
{
    const struct session *const session = request->session;
    const struct fuse_write_in *const write = (const void *)(request->in + 1);
    /* A file's first write costs a request either way. */
    if (write->size <= SMALL_WRITE_MAX && write->offset && !(write->flags & (O_DIRECT | O_DSYNC)) &&
        !(write->write_flags & FUSE_WRITE_CACHE))
        atomic_fetch_add_explicit(&session->counts[cpu_slot(session->count_slots)].small_writes, 1,
                                  memory_order_relaxed);
}
