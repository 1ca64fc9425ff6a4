#include "fs/core/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/thread.h"
#include "fs/core/export.h"
#include "fs/core/inode_impl.h"
#include "fs/core/observer.h"
#include "fs/data/cold.h"
#include "fs/data/origin.h"
#include "fs/data/view.h"

/* The kernel writes a dirty page back within about 35 seconds. */
#define WRITEBACK_SECONDS 60

static int check_range(const struct inode *inode, uint64_t offset, uint64_t length)
{
    const mode_t mode = inode_mode(inode);
    if (!S_ISREG(mode))
        return S_ISDIR(mode) ? -EISDIR : -EINVAL;
    return offset > DATA_SIZE_MAX || length > DATA_SIZE_MAX - offset ? -EFBIG : 0;
}

int file_wait(struct fs *fs, struct progress *progress)
{
    return cold_wait(&fs->store, progress);
}

/* Reads from offset on for as long as only the origin has the bytes, which may be not at all. */
static ssize_t read_origin(struct fs *fs, struct inode *inode, char *buffer, size_t length,
                           uint64_t offset, enum origin_use use)
{
    if (offset >= inode->data.origin_end)
        return 0;
    rwlock_lock(&inode->node.lock);
    length = data_in_origin(&inode->data, offset, length);
    struct origin *const origin = length ? origin_get(inode->data.origin) : NULL;
    rwlock_unlock(&inode->node.lock);
    const int rc = origin ? origin_read(fs->store.origins, origin, buffer, length, offset, use) : 0;
    origin_put(fs->store.origins, origin);
    return rc ? rc : (ssize_t)length;
}

ssize_t file_try_read_base(struct fs *fs, struct inode *inode, void *buffer, size_t length,
                           uint64_t offset, struct progress *progress)
{
    progress->on_base = offset < inode->data.origin_end;
    const ssize_t count = read_origin(fs, inode, buffer, length, offset, ORIGIN_TRY);
    const bool whole =
        count > 0 && ((size_t)count == length || offset + (size_t)count == inode->data.size);
    return whole ? count : -EWOULDWAIT;
}

/* Reads within one block under the file's lock, or from its cold form with no lock held. */
static ssize_t read_block(struct fs *fs, struct inode *inode, char *buffer, size_t length,
                          uint64_t offset)
{
    const unsigned start = offset % BLOCK_BYTES;
    for (;;) {
        struct data_view view;
        struct progress progress = {0};

        rwlock_lock(&inode->node.lock);
        int rc = view_pin(&fs->store, &inode->data, offset, length, &view, &progress);
        const uint32_t thaws = progress.cold ? progress.cold->thaws : 0;
        const bool cold = progress.cold && !block_is_readable(progress.cold);
        rwlock_unlock(&inode->node.lock);

        if (!rc) {
            view_copy(&view, buffer);
            view_unpin(&view);
            return (ssize_t)view.length;
        }
        if (!progress.cold)
            return -EWOULDWAIT;
        if (!cold) {
            block_release(&fs->store, progress.cold);
            continue;
        }
        rc = cold_read(&fs->store, progress.cold, thaws, start, start + (unsigned)view.length,
                       buffer);
        if (rc != -EWOULDWAIT)
            return rc ? rc : (ssize_t)view.length;
    }
}

ssize_t file_read(struct fs *fs, struct inode *inode, void *buffer, size_t length, uint64_t offset)
{
    if (inode->node.kind != NODE_OTHER)
        return check_range(inode, 0, 0);

    size_t done = 0;
    while (done < length) {
        char *const out = (char *)buffer + done;
        size_t wanted = MIN(length - done, DATA_VIEW_MAX);
        struct data_view view;
        ssize_t count;
        if (view_try_pin(&fs->store, &inode->data, offset + done, wanted, &view)) {
            view_copy(&view, out);
            view_unpin(&view);
            count = (ssize_t)view.length;
        } else if ((count = read_origin(fs, inode, out, wanted, offset + done, ORIGIN_READ))) {
            wanted = 0; /* the file may go on in blocks */
        } else {
            wanted = MIN(wanted, BLOCK_BYTES - (offset + done) % BLOCK_BYTES);
            count = read_block(fs, inode, out, wanted, offset + done);
        }
        if (count == -EWOULDWAIT) /* the bytes are the origin's after all */
            continue;
        /* A short count would be taken for the end of the file. */
        if (count < 0)
            return count;
        done += (size_t)count;
        if ((size_t)count < wanted)
            break;
    }
    return (ssize_t)done;
}

bool file_has_hole(struct inode *inode, uint64_t start, uint64_t end)
{
    RWLOCK_GUARD(&inode->node.lock);
    return data_next_hole(&inode->data, start, end) < end;
}

static void note_cached_holes(struct fs *fs, struct inode *inode, uint64_t start, uint64_t end)
{
    rwlock_assert_held(&inode->node.lock);
    const struct data *const data = &inode->data;
    end = page_above(MIN(end, data->size));
    uint64_t at = data_next_hole(data, page_below(start), end);
    if (at >= end)
        return;

    while (at < end) {
        const uint64_t stop = data_next_written(data, at, end);
        ranges_add(&fs->tree.pool, &inode->cached_holes, at, stop);
        at = data_next_hole(data, stop, end);
    }
    struct node_attr attr = inode_attr(inode);
    inode_publish(inode, &attr);
}

int file_view(struct fs *fs, struct inode *inode, size_t length, uint64_t offset, bool writable,
              struct data_view *view)
{
    if (inode->node.kind != NODE_OTHER || length > DATA_VIEW_MAX)
        return -EINVAL;
    if (writable)
        export_mark(inode, CACHE_MAYBE_MAPPED);

    if (view_try_pin(&fs->store, &inode->data, offset, length, view)) {
        if (!view->holes)
            return 0;
        view_unpin(view);
    }

    struct progress progress = {0};
    rwlock_lock(&inode->node.lock);
    note_cached_holes(fs, inode, offset, offset + length);
    const int rc = view_pin(&fs->store, &inode->data, offset, length, view, &progress);
    rwlock_unlock(&inode->node.lock);
    if (progress.cold)
        block_release(&fs->store, progress.cold);
    return rc;
}

static uint32_t seconds_now(void)
{
    return (uint32_t)(thread_clock() / NSEC_PER_SEC);
}

/*
 * A program may store through a mapping and then set mtime. The dirty pages arrive later as writes,
 * which would replace that mtime. So for WRITEBACK_SECONDS such writes leave mtime alone, unless
 * the file may have been mapped again. The only sign of a mapping is a writable file_view().
 */
void file_keep_mtime(struct inode *inode)
{
    rwlock_assert_held(&inode->node.lock);
    if (atomic_fetch_and(&inode->cache_marks, (uint8_t)~CACHE_MAYBE_MAPPED) & CACHE_MAYBE_MAPPED)
        inode->mtime_kept_until = seconds_now() + WRITEBACK_SECONDS;
}

static bool keeps_mtime(const struct inode *inode)
{
    return inode->mtime_kept_until && !export_has_mark(inode, CACHE_MAYBE_MAPPED) &&
           seconds_now() < inode->mtime_kept_until;
}

int file_write(struct fs *fs, struct inode *inode, const void *bytes, size_t length,
               uint64_t offset, struct progress *progress)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_WRITE, .inode = inode,
                                                       .offset = offset, .length = length,
                                                       .bytes = bytes, .progress = progress});

    int rc = check_range(inode, offset, length);
    if (rc)
        return rc;

    RWLOCK_GUARD(&inode->node.lock);
    struct node_attr attr = inode_attr(inode);
    const uint64_t before = progress->done;
    rc = data_write(&fs->store, &inode->data, bytes, length, offset, progress);
    if (progress->done > before) {
        ranges_remove(inode->cached_holes, page_below(offset), page_above(offset + progress->done));
        if (!progress->urgent)
            inode->mtime_kept_until = 0;
        inode_commit(fs, inode, &attr,
                     progress->keeps_times ? STAMP_NOT_CTIME
                     : keeps_mtime(inode)  ? 0
                                           : STAMP_MTIME);
    }
    return rc;
}

int file_truncate(struct fs *fs, struct inode *inode, uint64_t size, struct progress *progress)
{
    /* Cutting a shared block copies it, and a full filesystem must still let files shrink. */
    progress->urgent = true;
    int rc = check_range(inode, size, 0);
    if (!rc && !(rc = data_truncate(&fs->store, &inode->data, size, progress)))
        ranges_remove(inode->cached_holes, page_above(size), UINT64_MAX);
    if (!rc && !size && file_is_damaged(inode))
        inode->flags ^= INODE_DAMAGED;
    return rc;
}

void file_note_loss(struct fs *fs, struct inode *inode, uint64_t bytes)
{
    statistics_add(&fs->statistics, FS_LOST, (int64_t)bytes);
    RWLOCK_GUARD(&inode->node.lock);
    inode->flags |= INODE_DAMAGED;
    inode_renew(fs, inode);
}

bool file_is_damaged(const struct inode *inode)
{
    return inode->flags & INODE_DAMAGED;
}

struct data_cost file_cost(struct inode *inode, uint64_t offset, uint64_t length)
{
    RWLOCK_GUARD(&inode->node.lock);
    const uint64_t end = MIN(offset + length, inode->data.size);
    return offset < end ? data_cost(&inode->data, offset, end) : (struct data_cost){0};
}

bool file_next_cached_hole(struct inode *inode, uint64_t *start, uint64_t *end)
{
    RWLOCK_GUARD(&inode->node.lock);
    *start = ranges_next(inode->cached_holes, *end);
    *end = ranges_skip(inode->cached_holes, *start);
    return *start != UINT64_MAX;
}

static int allocate(struct fs *fs, struct inode *inode, int mode, uint64_t start, uint64_t end,
                    struct progress *progress)
{
    const bool punch = mode & FALLOC_FL_PUNCH_HOLE;
    progress->urgent = punch;

    int rc = punch ? 0 : data_reserve(&fs->store, &inode->data, start, end, progress);
    if (!rc && (punch || mode & FALLOC_FL_ZERO_RANGE)) {
        rc = data_erase(&fs->store, &inode->data, start, end, !punch, progress);
        if (!rc)
            ranges_remove(inode->cached_holes, page_above(start), page_below(end));
    }
    if (!rc && !(mode & FALLOC_FL_KEEP_SIZE))
        data_extend(&inode->data, end);
    return rc;
}

int file_allocate(struct fs *fs, struct inode *inode, int mode, uint64_t offset, uint64_t length,
                  struct progress *progress)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_ALLOCATE, .inode = inode,
                                                       .offset = offset, .length = length,
                                                       .flags = mode, .progress = progress});

    const int action = mode & ~FALLOC_FL_KEEP_SIZE;
    if (action && action != FALLOC_FL_ZERO_RANGE &&
        mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
        return -EOPNOTSUPP;
    /* Under a budget, whether bytes will fit depends on how they compress and on the disk. */
    if (fs->store.cold && action != FALLOC_FL_PUNCH_HOLE)
        return -EOPNOTSUPP;
    int rc = length ? check_range(inode, offset, length) : -EINVAL;
    if (rc)
        return rc;

    RWLOCK_GUARD(&inode->node.lock);
    struct node_attr attr = inode_attr(inode);
    rc = allocate(fs, inode, mode, offset, offset + length, progress);
    if (!rc) {
        inode_commit(fs, inode, &attr, STAMP_MTIME);
    } else if (rc != -ENOSPC) {
        /* Part of the range may be erased already. */
        inode->generation = fs->epoch;
        inode_publish(inode, &attr);
    }
    return rc;
}

int file_copy(struct fs *fs, struct file_range from, struct file_range to, uint64_t length,
              struct progress *progress)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_COPY, .inode = to.inode,
                                                       .offset = to.offset, .length = length,
                                                       .source = &from, .progress = progress});

    int rc = check_range(from.inode, from.offset, 0);
    if (rc || (rc = check_range(to.inode, to.offset, length)))
        return rc;

    struct inode *const first = (uintptr_t)from.inode < (uintptr_t)to.inode ? from.inode : to.inode;
    struct inode *const second = first == to.inode ? from.inode : to.inode;
    rwlock_lock(&first->node.lock);
    if (second != first)
        rwlock_lock(&second->node.lock);

    const uint64_t size = from.inode->data.size;
    const uint64_t before = progress->done;
    length = MIN(length, size - MIN(size, from.offset));
    if (first == second && MAX(from.offset, to.offset) < MIN(from.offset, to.offset) + length)
        rc = -EINVAL;
    else if (length && from.offset < roundup(from.inode->data.origin_end, BLOCK_BYTES))
        rc = -EXDEV;
    else
        rc = data_copy(&fs->store, (struct data_range){&from.inode->data, from.offset},
                       (struct data_range){&to.inode->data, to.offset}, length, progress);
    if (progress->done > before) {
        to.inode->flags |= from.inode->flags & INODE_DAMAGED;
        struct node_attr attr = inode_attr(to.inode);
        ranges_remove(to.inode->cached_holes, page_above(to.offset),
                      page_below(to.offset + progress->done));
        inode_commit(fs, to.inode, &attr, STAMP_MTIME);
    }

    if (second != first)
        rwlock_unlock(&second->node.lock);
    rwlock_unlock(&first->node.lock);
    return rc;
}

int64_t file_seek(struct inode *inode, uint64_t offset, int whence)
{
    if (whence != SEEK_DATA && whence != SEEK_HOLE)
        return -EINVAL;

    RWLOCK_GUARD(&inode->node.lock);
    const uint64_t size = inode->data.size;
    uint64_t found = offset;
    if (whence == SEEK_DATA) {
        found = data_next_written(&inode->data, offset,
                                  MIN(size, ranges_next(inode->cached_holes, offset)));
    } else {
        for (uint64_t last = UINT64_MAX; found != last && found < size;) {
            last = found;
            found = ranges_skip(inode->cached_holes, data_next_hole(&inode->data, found, size));
        }
    }

    if (offset >= size || (whence == SEEK_DATA && found >= size))
        return -ENXIO;
    return (int64_t)MIN(found, size);
}
