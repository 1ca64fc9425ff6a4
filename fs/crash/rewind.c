/*
 * A disk writes whole sectors, so one that survives has the bytes of every earlier write to it too.
 * Going from the newest record to the oldest, a lost sector is therefore undone only if no newer
 * write to it has survived.
 */
#include "fs/crash/rewind.h"

#include <errno.h>
#include <sys/param.h>

#include "fs/core/file.h"

#define GROUP_SECTORS 64
#define PAGE_SECTORS (PAGE_BYTES / SECTOR_BYTES)

struct rewinding {
    struct fs *fs;
    const struct choice *choice;
    struct rwlock *lock; /* the copy's lock, which is dropped only to wait for memory */
    struct data *data;
    struct map settled; /* a group's number + 1 -> a bit for each sector that is as it will be */
    uint64_t floor;     /* every byte from this offset on is final too */
    int rc;
};

static uint64_t *settled_group(struct rewinding *rewinding, uint64_t sector)
{
    struct map_slot *const slot = map_at(&rewinding->settled, sector / GROUP_SECTORS + 1);
    if (!slot)
        rewinding->rc = -ENOMEM;
    return slot ? &slot->number : NULL;
}

static bool waited(struct rewinding *rewinding, struct progress *progress)
{
    if (rewinding->rc != -EWOULDWAIT)
        return false;
    rwlock_unlock(rewinding->lock);
    rewinding->rc = file_wait(rewinding->fs, progress);
    rwlock_lock(rewinding->lock);
    return !rewinding->rc;
}

static void resize(struct rewinding *rewinding, uint64_t size)
{
    struct progress progress = {.urgent = true};
    if (rewinding->rc || size == rewinding->data->size)
        return;
    do
        rewinding->rc = data_truncate(&rewinding->fs->store, rewinding->data, size, &progress);
    while (waited(rewinding, &progress));
}

static void restore(struct rewinding *rewinding, struct data *before, uint64_t start, uint64_t end)
{
    struct store *const store = &rewinding->fs->store;
    struct progress progress = {.urgent = true};
    if (rewinding->rc || start >= end)
        return;
    do
        rewinding->rc = data_erase(store, rewinding->data, start, end, false, &progress);
    while (waited(rewinding, &progress));

    end = MIN(end, before->size);
    while (!rewinding->rc && start < end && (start = data_next_written(before, start, end)) < end) {
        const uint64_t length = data_next_hole(before, start, end) - start;
        progress = (struct progress){.urgent = true};
        do
            rewinding->rc =
                data_copy(store, (struct data_range){before, start},
                          (struct data_range){rewinding->data, start}, length, &progress);
        while (waited(rewinding, &progress));
        start += progress.done;
    }
}

/* Settles or undoes the record's sectors in [start, end), which lie in one block. */
static void visit_sectors(struct rewinding *rewinding, struct undo_record *record, uint64_t start,
                          uint64_t end)
{
    const enum fate fate = choice_fate(rewinding->choice, record);
    const uint64_t origin = sector_below(record->contents.start);
    const uint64_t grain = record->kind == RECORD_WRITE ? record_grain(record) : UINT64_MAX;
    /* An append saved no old bytes, so the start of its first sector must be left alone. */
    const bool appends = record->contents.start >= record->contents.old_size;
    const uint64_t lowest = appends && fate != FATE_FUTURE ? record->contents.start : origin;
    uint64_t run = start;

    for (uint64_t at = start; at < end; at += SECTOR_BYTES) {
        const unsigned bit = at / SECTOR_BYTES % GROUP_SECTORS;
        uint64_t *const group = settled_group(rewinding, at / SECTOR_BYTES);
        if (!group)
            return;
        /* After a failed fsync, any write to a page makes Linux write all of it again. */
        const uint64_t cover = fate == FATE_FAILED ? ((UINT64_C(1) << PAGE_SECTORS) - 1)
                                                         << (bit - bit % PAGE_SECTORS)
                                                   : UINT64_C(1) << bit;
        const bool kept = choice_keeps(rewinding->choice, record, (at - origin) / grain);
        const bool stays = kept || *group & cover;
        if (kept || fate == FATE_FUTURE)
            *group |= UINT64_C(1) << bit;
        if (stays) {
            restore(rewinding, &record->contents.before, MAX(run, lowest),
                    MIN(at, rewinding->floor));
            run = at + SECTOR_BYTES;
        }
    }
    restore(rewinding, &record->contents.before, MAX(run, lowest), MIN(end, rewinding->floor));
}

static void visit(struct rewinding *rewinding, struct undo_record *record)
{
    if (record->contents.start >= MIN(record->contents.end, rewinding->floor))
        return;
    if (record->kind == RECORD_RANGE && choice_fate(rewinding->choice, record) == FATE_FUTURE)
        return;
    if (record->kind == RECORD_RESIZE && choice_keeps_size(rewinding->choice, record)) {
        rewinding->floor = record->contents.start;
        return;
    }

    const uint64_t end = sector_above(MIN(record->contents.end, rewinding->floor));
    for (uint64_t at = sector_below(record->contents.start); at < end && !rewinding->rc;) {
        /* Skip holes: only a write changes them, and an erased range may be vast. */
        if (record->kind == RECORD_ERASE || record->kind == RECORD_RESIZE) {
            const uint64_t written = data_next_written(&record->contents.before, at, end);
            if (written >= end)
                break;
            at = MAX(at, written - written % BLOCK_BYTES);
        }
        const uint64_t stop = MIN(end, at - at % BLOCK_BYTES + BLOCK_BYTES);
        visit_sectors(rewinding, record, at, stop);
        at = stop;
    }
}

/*
 * Takes the file back to the crash point. Oldest first, each sector is restored once however often
 * it was written since. Returns the newest record before the point, or the list's head.
 */
static const struct cds_list_head *undo_future(struct rewinding *rewinding,
                                               const struct cds_list_head *list)
{
    const struct cds_list_head *past = list->prev;
    while (past != list && choice_fate(rewinding->choice, record_of(past)) == FATE_FUTURE)
        past = past->prev;
    if (past->next == list)
        return past;

    rewinding->floor = record_of(past->next)->contents.old_size;
    resize(rewinding, rewinding->floor);
    for (const struct cds_list_head *at = past->next; at != list; at = at->next)
        visit(rewinding, record_of(at));
    map_free(&rewinding->settled);
    return past;
}

/* The file's size after the crash. Also sets *oldest to the first record to undo, if any. */
static uint64_t final_size(const struct rewinding *rewinding, const struct cds_list_head *list,
                           const struct cds_list_head *newest, const struct undo_record **oldest)
{
    uint64_t size = rewinding->data->size;
    bool known = false;
    for (const struct cds_list_head *at = newest; at != list; at = at->prev) {
        const struct undo_record *const record = record_of(at);
        if (choice_fate(rewinding->choice, record) != FATE_DURABLE)
            *oldest = record;
        if (record->contents.sized && !known) {
            size = choice_size(rewinding->choice, record);
            known =
                size != record->contents.old_size || choice_keeps_size(rewinding->choice, record);
        }
    }
    return size;
}

static int rewind_contents(const struct choice *choice, const struct cds_list_head *list,
                           struct inode *copy)
{
    struct rewinding rewinding = {
        .fs = choice->log->fs, .choice = choice, .lock = &copy->node.lock, .data = &copy->data};
    rwlock_lock(rewinding.lock);
    const struct cds_list_head *const newest = undo_future(&rewinding, list);
    const struct undo_record *oldest = NULL;
    rewinding.floor = final_size(&rewinding, list, newest, &oldest);
    resize(&rewinding, rewinding.floor);
    for (const struct cds_list_head *at = newest; oldest && at != oldest->link.prev; at = at->prev)
        visit(&rewinding, record_of(at));
    rwlock_unlock(rewinding.lock);
    map_free(&rewinding.settled);
    return rewinding.rc;
}

int rewind_inode(const struct choice *choice, const struct history *history, struct inode *copy)
{
    struct fs *const fs = choice->log->fs;
    const struct node_attr now = inode_attr(copy);
    struct node_attr attr = now;
    const struct undo_record *xattrs = NULL;

    const struct cds_list_head *const list = &history->attributes;
    for (const struct cds_list_head *at = list->prev;
         at != list && !choice_keeps(choice, record_of(at), 0); at = at->prev) {
        attr = record_of(at)->attributes.before;
        inode_set_user_flags(copy, record_of(at)->attributes.flags);
        xattrs = record_of(at)->attributes.has_xattrs ? record_of(at) : xattrs;
    }

    int rc = rewind_contents(choice, &history->contents, copy);
    if (!rc && xattrs) {
        xattrs_free(fs, copy->xattrs);
        copy->xattrs = NULL;
        rc = xattrs_copy(fs, xattrs->attributes.xattrs, COUNTER_FORCE, &copy->xattrs);
    }
    attr.nlink = now.nlink;
    inode_publish(copy, &attr);
    return rc;
}
