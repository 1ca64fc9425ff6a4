/* Records of the changes to an inode's attributes and contents. */
#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#include "fs/core/xattr.h"
#include "fs/crash/log.h"
#include "fs/crash/logged.h"

/*
 * A record takes a reference to each block that its change will touch, which makes the change copy
 * the block. For less than this much of a block, the record copies those bytes instead.
 */
#define COPY_BELOW (BLOCK_BYTES / 2)

static int copy_range(struct crash *log, struct data *from, struct data *to, uint64_t start,
                      uint64_t end, bool urgent)
{
    struct progress progress = {.urgent = urgent};
    const int rc = data_copy(&log->fs->store, (struct data_range){from, start},
                             (struct data_range){to, start}, end - start, &progress);
    if (progress.cold)
        block_release(&log->fs->store, progress.cold);
    return rc;
}

/* Context: the file's lock. Never waits: a block that is cold, or has no room, is shared. */
static void keep_sectors(struct crash *log, struct record *record, struct data *data)
{
    struct data *const before = &record->contents.before;
    const uint64_t end = MIN(sector_above(record->contents.end), data->size);
    uint64_t at = sector_below(record->contents.start);
    while (at < end && (at = data_next_written(data, at, end)) < end) {
        const uint64_t base = at - at % BLOCK_BYTES;
        const uint64_t block_end = MIN(base + BLOCK_BYTES, data->size);
        const uint64_t stop = MIN(end, block_end);
        if ((stop - at >= COPY_BELOW || copy_range(log, data, before, at, stop, false)) &&
            copy_range(log, data, before, base, block_end, true))
            log->starved = true;
        at = block_end;
    }
    log_hold(log, record, before->space);
}

/* A change that had to wait keeps one record, so that a seed does not depend on who waited. */
static bool is_resumable(const struct crash *log, const struct record *record)
{
    return record->contents.unfinished && !record->durable_at && !record->failed_at &&
           record->number > log->last_point;
}

/* Returns NULL if the change needs no record. */
static struct record *begin_contents(struct crash *log, struct inode *inode, enum record_kind kind,
                                     uint64_t start, uint64_t end)
{
    if (inode->node.kind != NODE_OTHER || start > end || end > DATA_SIZE_MAX ||
        log_is_beyond_recall(log, inode))
        return NULL;

    const struct history *const history = log_history(log, inode->node.ino);
    struct record *record = history ? record_last(&history->contents) : NULL;
    if (record && is_resumable(log, record) && record->kind == kind &&
        record->contents.end == end &&
        (kind == RECORD_WRITE ? record->contents.start <= start : record->contents.start == start))
        return record;

    log_stamp(log, inode);
    if (!(record = log_add(log, kind, inode, 0)))
        return NULL;
    record->contents.start = start;
    record->contents.end = end;
    rwlock_lock(&inode->node.lock);
    record->contents.old_size = inode->data.size;
    if (start < MIN(end, inode->data.size))
        keep_sectors(log, record, &inode->data);
    rwlock_unlock(&inode->node.lock);
    if (inode->orphan && kind == RECORD_WRITE)
        log_hold(log, record, end - start);
    return record;
}

/* end is how far the change has come, or may have. Returns whether to try again. */
static bool end_contents(struct crash *log, struct record *record, int rc, uint64_t end)
{
    if (record) {
        const uint64_t size = record->subject->inode->data.size;
        record->contents.new_size = size;
        /* A size that a failed fsync has lost goes to the disk with the next write. */
        record->contents.sized =
            size != record->contents.old_size || record->subject->failed_writes;
        record->contents.unfinished = rc == -EWOULDWAIT;
        if (rc != -EWOULDWAIT)
            record->contents.end = end;
        if (record->contents.end <= record->contents.start && size == record->contents.old_size)
            log_cancel(log, record);
    }
    return rc == -ENOSPC && log_relieve(log);
}

int logged_write(struct crash *crash, struct fs *fs, struct inode *inode, const void *bytes,
                 size_t length, uint64_t offset, struct progress *progress)
{
    if (!log_begin(crash))
        return file_write(fs, inode, bytes, length, offset, progress);

    if (inode == crash->output)
        offset = inode->data.size - progress->done;
    struct record *record;
    int rc;
    do {
        record =
            begin_contents(crash, inode, RECORD_WRITE, offset + progress->done, offset + length);
        rc = file_write(fs, inode, bytes, length, offset, progress);
    } while (end_contents(crash, record, rc, offset + progress->done));
    log_end(crash);
    return rc;
}

int logged_copy(struct crash *crash, struct fs *fs, struct file_range from, struct file_range to,
                uint64_t length, struct progress *progress)
{
    if (!log_begin(crash))
        return file_copy(fs, from, to, length, progress);

    if (to.inode == crash->output)
        to.offset = to.inode->data.size - progress->done;
    const uint64_t size = from.inode->data.size;
    const uint64_t end = to.offset + MIN(length, size - MIN(size, from.offset));
    struct record *record;
    int rc;
    do {
        record = begin_contents(crash, to.inode, RECORD_WRITE, to.offset + progress->done, end);
        rc = file_copy(fs, from, to, length, progress);
    } while (end_contents(crash, record, rc, to.offset + progress->done));
    log_end(crash);
    return rc;
}

int logged_allocate(struct crash *crash, struct fs *fs, struct inode *inode, int mode,
                    uint64_t offset, uint64_t length, struct progress *progress)
{
    if (!log_begin(crash))
        return file_allocate(fs, inode, mode, offset, length, progress);

    const bool erases = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
    const uint64_t end = erases ? offset + length : offset;
    struct record *record;
    int rc;
    do {
        record = begin_contents(crash, inode, erases ? RECORD_ERASE : RECORD_RESIZE, offset, end);
        rc = file_allocate(fs, inode, mode, offset, length, progress);
    } while (end_contents(crash, record, rc, rc == -ENOSPC || rc == -EOPNOTSUPP ? offset : end));
    log_end(crash);
    return rc;
}

static struct record *begin_attributes(struct crash *log, struct inode *inode,
                                       enum record_kind kind, bool with_xattrs)
{
    struct record *const record =
        log_is_beyond_recall(log, inode) ? NULL : log_add(log, kind, inode, 0);
    if (!record)
        return NULL;
    inode_lock(inode, &record->attributes.before);
    record->attributes.flags = inode_user_flags(inode);
    record->attributes.has_xattrs = with_xattrs;
    if (with_xattrs &&
        xattrs_copy(log->fs, inode->xattrs, COUNTER_FORCE, &record->attributes.xattrs))
        log->starved = true;
    inode_unlock(inode);
    log_hold(log, record, xattrs_space(record->attributes.xattrs));
    return record;
}

/* Returns whether to try again. */
static bool end_attributes(struct crash *log, struct record *record, int rc)
{
    if (rc)
        log_cancel(log, record);
    return rc == -ENOSPC && log_relieve(log);
}

static int change_once(struct crash *log, struct inode *inode, const struct inode_change *change,
                       struct progress *progress, bool *again)
{
    const unsigned fields = change->fields;
    const bool resizes = fields & CHANGE_SIZE;
    const bool sets_mtime = fields & CHANGE_MTIME && change->mtime.tv_nsec != UTIME_NOW;
    const uint64_t end = MAX(change->size, inode->data.size);

    /* A truncation comes with a request to move the times, which its stamp stands for. */
    struct record *const contents =
        resizes ? begin_contents(log, inode, RECORD_RESIZE, change->size, end) : NULL;
    struct record *attributes = NULL;
    if (!resizes || sets_mtime || fields & ~(unsigned)(CHANGE_SIZE | CHANGE_MTIME))
        attributes = begin_attributes(log, inode, RECORD_ATTRIBUTES, fields & CHANGE_MODE);

    const int rc = inode_change(log->fs, inode, change, progress);
    if (rc)
        log_cancel(log, attributes);
    else if (attributes)
        attributes->subject->mtime_set |= sets_mtime;
    *again = end_contents(log, contents, rc, rc ? change->size : end);
    return rc;
}

int logged_change(struct crash *crash, struct fs *fs, struct inode *inode,
                  const struct inode_change *change, struct progress *progress)
{
    if (!log_begin(crash))
        return inode_change(fs, inode, change, progress);

    /* "> /dev/stdout" must not erase what the command has said so far. */
    int rc = 0;
    for (bool again = inode != crash->output; again;)
        rc = change_once(crash, inode, change, progress, &again);
    log_end(crash);
    return rc;
}

int logged_xattr_set(struct crash *crash, struct fs *fs, struct inode *inode, const char *name,
                     const void *value, size_t size, int flags)
{
    if (!log_begin(crash))
        return xattr_set(fs, inode, name, value, size, flags);

    struct record *record;
    int rc;
    do {
        record = begin_attributes(crash, inode, RECORD_XATTRS, true);
        rc = xattr_set(fs, inode, name, value, size, flags);
    } while (end_attributes(crash, record, rc));
    log_end(crash);
    return rc;
}

int logged_xattr_remove(struct crash *crash, struct fs *fs, struct inode *inode, const char *name)
{
    if (!log_begin(crash))
        return xattr_remove(fs, inode, name);

    struct record *const record = begin_attributes(crash, inode, RECORD_XATTRS, true);
    const int rc = xattr_remove(fs, inode, name);
    (void)end_attributes(crash, record, rc);
    log_end(crash);
    return rc;
}
