/*
 * Requests about a file's contents.
 *
 * OPEN and OPENDIR are each refused once, after which the kernel does without them.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <syslog.h>

#include "base/thread.h"
#include "fs/core/file.h"
#include "fs/core/inode.h"
#include "fs/crash/durable.h"
#include "fs/data/view.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/mappings.h"
#include "fs/fuse/ops/ops.h"
#include "fs/fuse/ops/setid.h"
#include "fs/fuse/purge.h"
#include "fs/fuse/writeback.h"

#define LOSS_LOG_INTERVAL_NS UINT64_C(10000000000)

// NOLINTNEXTLINE(misc-redundant-expression): two layers happen to agree
static_assert(TRANSFER_MAX <= DATA_VIEW_MAX, "one view holds a READ");
static_assert(VIEW_PARTS <= REQUEST_PARTS_MAX, "one reply holds a view");

static void op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id, (void)file;
    request_reply(req, -ENOSYS);
}

/* From now on the holes count in st_blocks, since a mapping may dirty them unseen. */
static void expose_holes(const struct request *request, struct inode *inode, size_t size,
                         uint64_t offset)
{
    const uint64_t bytes = file_cost(inode, offset, size).holes;
    if (bytes) {
        mappings_expose(request->session, inode, bytes);
        attribute_cache_settle(request, inode, 0);
    }
}

static void reply_from_scratch(fuse_req_t req, size_t length)
{
    const struct request *const request = request_current();
    if (length && request->verdict.corrupts)
        faults_corrupt(&request->verdict, request->scratch, length);
    fuse_reply_buf(req, request->scratch, length);
}

static void read_cold(fuse_req_t req, struct inode *inode, size_t size, uint64_t offset)
{
    struct request *const request = request_current();
    struct fs *const fs = request->session->fs;
    if (request->may_block)
        expose_holes(request, inode, size, offset);
    const ssize_t length =
        request->may_block
            ? file_read(fs, inode, request->scratch, size, offset)
            : file_try_read_base(fs, inode, request->scratch, size, offset, &request->progress);
    if (length < 0)
        request_reply(req, (int)length);
    else
        reply_from_scratch(req, (size_t)length);
}

static void op_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    struct request *const request = request_current();
    struct inode *const inode = session_inode(request->session, id);
    const bool writable = (file->flags & O_ACCMODE) == O_RDWR;
    if (writable && !mappings_admit(req, inode, (uint64_t)offset, size))
        return;

    struct data_view view;
    int rc = file_view(request->session->fs, inode, size, (uint64_t)offset, writable, &view);
    if (!rc && view.holes) {
        view_unpin(&view); /* no lock may be taken under a pin */
        expose_holes(request, inode, view.length, (uint64_t)offset);
        rc = file_view(request->session->fs, inode, size, (uint64_t)offset, writable, &view);
    }
    if (rc == -EWOULDWAIT) {
        read_cold(req, inode, size, (uint64_t)offset);
    } else if (rc) {
        request_reply(req, rc);
    } else if (request->verdict.corrupts) {
        view_copy(&view, request->scratch);
        view_unpin(&view);
        reply_from_scratch(req, view.length);
    } else {
        /* fuse_reply_iov() would allocate. */
        fuse_reply_none(req);
        request_send(request, 0, view.parts, view.count);
        view_unpin(&view);
    }
}

/* Nobody is waiting for a mapping's pages, so the file is marked for whoever would copy it. */
static void report_loss(struct session *session, struct inode *inode, uint64_t bytes, int rc)
{
    file_note_loss(session->fs, inode, bytes);
    crash_widen_sync(session->crash, inode);
    mappings_drop_pages(session, inode, 0);
    attribute_cache_expire(session, inode); /* so that writeback.h can stop its writers */

    const uint64_t now = thread_clock();
    uint64_t last = session->last_loss;
    if ((last && now - last < LOSS_LOG_INTERVAL_NS) ||
        !atomic_compare_exchange_strong(&session->last_loss, &last, now))
        return;
    struct stat attributes;
    inode_stat(inode, &attributes);
    errno = -rc;
    syslog(LOG_ERR, "lost %" PRIu64 " bytes written through mmap to inode %ju: %m", bytes,
           (uintmax_t)attributes.st_ino);
}

void ops_drop_write(struct request *request)
{
    const uint64_t bytes = drain_bytes(request->in);
    if (bytes) {
        report_loss(request->session, request->claimed[0], bytes - request->progress.done, -ENOMEM);
        request->progress.done = 0;
    }
    purge_answer(request, -ENOMEM);
}

static void op_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    struct request *const request = request_current();
    struct progress *const progress = &request->progress;
    struct inode *const inode = session_inode(request->session, id);

    /* The kernel turns a direct write's short count into EIO, so one that has begun may finish. */
    progress->urgent = file->writepage || (file->flags & O_DIRECT && progress->done);
    progress->acknowledged = file->writepage && request->session->config.writeback;
    /* A mount that is ending gets no times from the kernel any more. */
    progress->keeps_times = progress->acknowledged && !request->session->closed;
    struct data_cost cost = {0};
    if (file->writepage) {
        cost = file_cost(inode, (uint64_t)offset, size);
    } else {
        setid_before_write(req, inode);
    }

    if (request->verdict.shortens)
        size /= 2;
    const int rc = request->failure ? request->failure
                                    : file_write(request->session->fs, inode, bytes, size,
                                                 (uint64_t)offset, progress);
    if (request_defer(req, rc))
        return;

    if (file->writepage)
        mappings_note_writeback(request->session, inode, (uint64_t)offset, cost);
    if (file->writepage && rc) {
        report_loss(request->session, inode, size - progress->done, rc);
        progress->done = 0; /* the kernel would take a short count for a success */
    }
    writeback_count(request);
    if (progress->done)
        writeback_note_change(request);
    if (!file->writepage)
        ops_sync_write(request, (uint64_t)offset, file->flags);
    fuse_reply_none(req);
    purge_answer(request, !rc && request->verdict.shortens ? -EIO : rc);
}

static void op_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *file)
{
    (void)file;
    struct request *const request = request_current();
    struct inode *const inode = session_inode(request->session, id);

    setid_before_write(req, inode);
    int rc = request->failure;
    if (!rc)
        rc = file_allocate(request->session->fs, inode, mode, (uint64_t)offset, (uint64_t)length,
                           &request->progress);
    request_reply(req, rc);
}

static void op_copy_file_range(fuse_req_t req, fuse_ino_t from_id, off_t from_offset,
                               struct fuse_file_info *from_file, fuse_ino_t to_id, off_t to_offset,
                               struct fuse_file_info *to_file, size_t length, int flags)
{
    (void)from_file, (void)to_file, (void)flags;
    struct request *const request = request_current();
    const struct session *const session = request->session;
    const struct file_range from = {session_inode(session, from_id), (uint64_t)from_offset};
    const struct file_range to = {session_inode(session, to_id), (uint64_t)to_offset};

    /* The kernel asks only for what it has. The rest is still in its cache, so it must copy. */
    struct stat source;
    inode_stat(from.inode, &source);
    if (session->config.writeback && from.offset + length > (uint64_t)source.st_size &&
        !request->progress.done) {
        fuse_reply_err(req, EOPNOTSUPP);
        return;
    }

    /* The kernel cuts a long copy off a block boundary, and the next could then share nothing. */
    if (length > INT32_MAX / 2)
        length = INT32_MAX / 2 + 1;
    setid_before_write(req, to.inode);
    const int rc = request->failure ? request->failure
                                    : file_copy(session->fs, from, to, length, &request->progress);
    if (request_defer(req, rc))
        return;
    /* What was stored before a failure is a short count. */
    if (rc && !request->progress.done)
        fuse_reply_err(req, -rc);
    else
        fuse_reply_write(req, request->progress.done);
}

static void op_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *file)
{
    (void)file;
    /* Programs take EINVAL for a filesystem that cannot find holes. */
    const int64_t found =
        request_current()->failure
            ? -EINVAL
            : file_seek(session_inode(fuse_req_userdata(req), id), (uint64_t)offset, whence);
    if (found < 0)
        fuse_reply_err(req, (int)-found);
    else
        fuse_reply_lseek(req, found);
}

void ops_add_data(struct fuse_lowlevel_ops *ops)
{
    ops->open = ops->opendir = op_open;
    ops->read = op_read;
    ops->write = op_write;
    ops->fallocate = op_fallocate;
    ops->copy_file_range = op_copy_file_range;
    ops->lseek = op_lseek;
}
