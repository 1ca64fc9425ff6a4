/* Records of the changes to an inode's attributes and contents. */
#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#include "fs/core/file.h"
#include "fs/core/setattr.h"
#include "fs/crash/undo.h"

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
static void keep_sectors(struct crash *log, struct undo_record *record, struct data *data)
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

/*
 * A change that is retried keeps one record, so that what a seed loses does not depend on timing.
 */
static bool is_resumable(const struct crash *log, const struct undo_record *record)
{
    return record->contents.unfinished && !record->durable_at && !record->failed_at &&
           record->number > log->last_point;
}

/* Returns NULL if the change needs no record. */
static struct undo_record *begin_contents(struct crash *log, struct inode *inode,
                                          enum record_kind kind, uint64_t start, uint64_t end)
{
    if (inode->node.kind != NODE_OTHER || start > end || end > DATA_SIZE_MAX ||
        log_is_beyond_recall(log, inode))
        return NULL;

    const struct history *const history = log_history(log, inode->node.ino);
    struct undo_record *record = history ? record_last(&history->contents) : NULL;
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

/* end is how far the change has come, or may have. */
static void end_contents(struct crash *log, struct undo_record *record, int rc, uint64_t end)
{
    if (!record)
        return;
    const uint64_t size = record->subject->inode->data.size;
    record->contents.new_size = size;
    /* A size that a failed fsync has lost goes to the disk with the next write. */
    record->contents.sized = size != record->contents.old_size || record->subject->failed_writes;
    if (record->contents.sized)
        record->subject->resized = record->subject->changed = log->next;
    record->contents.unfinished = rc == -EWOULDWAIT;
    if (rc != -EWOULDWAIT)
        record->contents.end = end;
    if (record->contents.end <= record->contents.start && size == record->contents.old_size)
        log_cancel(log, record);
}

static int write_or_copy(struct crash *log, struct operation *op)
{
    /* Under crashtest, the command's standard output is only ever appended to. */
    if (op->inode == log->output)
        op->offset = op->inode->data.size - op->progress->done;
    uint64_t length = op->length;
    if (op->kind == OPERATION_COPY) {
        const uint64_t size = op->source->inode->data.size;
        length = MIN(length, size - MIN(size, op->source->offset));
    }
    struct undo_record *const record = begin_contents(
        log, op->inode, RECORD_WRITE, op->offset + op->progress->done, op->offset + length);
    const int rc = operation_perform(log->fs, op);
    end_contents(log, record, rc, op->offset + op->progress->done);
    return rc;
}

static int allocate(struct crash *log, const struct operation *op)
{
    const bool erases = op->flags & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
    const uint64_t end = erases ? op->offset + op->length : op->offset;
    struct undo_record *const record =
        begin_contents(log, op->inode, erases ? RECORD_ERASE : RECORD_RESIZE, op->offset, end);
    const int rc = operation_perform(log->fs, op);
    end_contents(log, record, rc, rc == -ENOSPC || rc == -EOPNOTSUPP ? op->offset : end);
    return rc;
}

static struct undo_record *begin_attributes(struct crash *log, struct inode *inode,
                                            enum record_kind kind, bool with_xattrs)
{
    struct undo_record *const record =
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

static int set_attributes(struct crash *log, const struct operation *op)
{
    struct inode *const inode = op->inode;
    const struct inode_change *const change = op->change;
    const unsigned fields = change->fields;
    const bool resizes = fields & CHANGE_SIZE;
    const bool sets_mtime = fields & CHANGE_MTIME && change->mtime.tv_nsec != UTIME_NOW;
    const uint64_t end = MAX(change->size, inode->data.size);

    /* The kernel sends new times with a truncation. The contents' RECORD_STAMP covers those. */
    struct undo_record *const contents =
        resizes ? begin_contents(log, inode, RECORD_RESIZE, change->size, end) : NULL;
    struct undo_record *attributes = NULL;
    if (!resizes || sets_mtime || fields & ~(unsigned)(CHANGE_SIZE | CHANGE_MTIME))
        attributes = begin_attributes(log, inode, RECORD_ATTRIBUTES, fields & CHANGE_MODE);

    const int rc = operation_perform(log->fs, op);
    if (rc)
        log_cancel(log, attributes);
    else if (attributes)
        attributes->subject->mtime_set |= sets_mtime;
    end_contents(log, contents, rc, rc ? change->size : end);
    return rc;
}

static int set_xattr(struct crash *log, const struct operation *op)
{
    struct undo_record *const record = begin_attributes(log, op->inode, RECORD_XATTRS, true);
    const int rc = operation_perform(log->fs, op);
    if (rc)
        log_cancel(log, record);
    return rc;
}

static int perform(struct crash *log, struct operation *operation)
{
    switch (operation->kind) {
    case OPERATION_SETATTR:
        /* "> /dev/stdout" must not erase what the command has printed so far. */
        return operation->inode == log->output ? 0 : set_attributes(log, operation);
    case OPERATION_SETXATTR:
        return set_xattr(log, operation);
    case OPERATION_ALLOCATE:
        return allocate(log, operation);
    default:
        return write_or_copy(log, operation);
    }
}

int undo_log_inode(struct crash *log, struct operation *operation)
{
    const int rc = perform(log, operation);
    struct history *const history = rc ? NULL : log_history(log, operation->inode->node.ino);
    if (history)
        history->changed = log->next;
    return rc;
}
