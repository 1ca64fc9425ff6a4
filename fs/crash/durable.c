#include "fs/crash/durable.h"

#include <sys/param.h>

#include "fs/crash/log.h"
#include "fs/snapshot/plan.h"

/* This many threads are never in a sync at once, so the limit is reached only by stale entries. */
#define ANNOUNCEMENTS_MAX 4096

struct announcement {
    uint32_t thread;
    uint64_t ino;
    struct crash_range range;
};

static const struct crash_range whole_file = {0, UINT64_MAX};

/* A record that follows a failed write is kept: it shows which pages were written again. */
static void make_durable(struct crash *log, struct undo_record *record)
{
    if (record_is_names(record))
        log_unlist_slots(record);
    record->durable_at = log->next;
    if (log->recording)
        return;
    if (record_is_contents(record) && record->subject->failed_writes)
        log_let_go(log, record);
    else
        log_drop(log, record);
}

/* The durable records of this list come first. */
static void flush_attributes(struct crash *log, struct history *history)
{
    const struct cds_list_head *const list = &history->attributes;
    for (struct cds_list_head *at = list->prev; at != list && !record_of(at)->durable_at;) {
        struct undo_record *const record = record_of(at);
        at = at->prev;
        make_durable(log, record);
    }
}

/* Goes back through the records of contents that may be pending. record is NULL to begin. */
static struct undo_record *earlier(const struct history *history, const struct undo_record *record)
{
    const struct cds_list_head *const at = record ? record->link.prev : history->contents.prev;
    return at != &history->contents && record_of(at)->number >= history->flushed ? record_of(at)
                                                                                 : NULL;
}

/* Makes the records of the file's contents durable that are below a number. */
static void flush_contents(struct crash *log, struct history *history, uint64_t below)
{
    for (struct undo_record *record = earlier(history, NULL), *next; record; record = next) {
        next = earlier(history, record);
        if (record->number >= below || record->failed_at)
            continue;
        if (!record->durable_at)
            make_durable(log, record);
        else if (record->kind == RECORD_RANGE && !log->recording && !history->failed_writes)
            log_drop(log, record);
    }
    history->flushed = MAX(history->flushed, below);
}

static bool overlaps(const struct undo_record *record, struct crash_range range)
{
    return record->contents.start < range.end && record->contents.end > range.start;
}

/* Whether losing the record's size could put some of the range past the end of the file. */
static bool bounds(const struct undo_record *record, struct crash_range range)
{
    return record->contents.sized && !record->contents.sized_at &&
           MIN(record->contents.old_size, record->contents.new_size) < range.end;
}

static void add_range(struct crash *log, struct history *history, struct crash_range range)
{
    struct undo_record *const record =
        range.start < range.end ? log_add(log, RECORD_RANGE, history->inode, 0) : NULL;
    if (!record)
        return;
    record->durable_at = log->next;
    record->contents.start = range.start;
    record->contents.end = range.end;
    record->contents.old_size = record->contents.new_size = history->inode->data.size;
}

/*
 * A write that lies in the range becomes durable. A write that crosses an edge stays pending, and a
 * RECORD_RANGE keeps its part inside. Sizes reach the disk in order, so those up to the last that
 * matters go along. Only writes are reordered: any other record takes all earlier ones with it.
 * Returns the number that follows the last record whose size has become durable, or 0.
 */
static uint64_t flush_range(struct crash *log, struct history *history, struct crash_range range)
{
    struct crash_range head = {range.start, range.start};
    struct crash_range tail = {range.end, range.end};
    uint64_t sized = 0;
    uint64_t flushed = log->next;
    for (struct undo_record *record = earlier(history, NULL), *next; record; record = next) {
        next = earlier(history, record);
        if (record->durable_at)
            continue;
        const bool inside = overlaps(record, range);
        if (!sized && bounds(record, range))
            sized = record->number + 1;
        const bool resizes = sized && record->contents.sized;
        if (record->kind != RECORD_WRITE && (inside || resizes)) {
            flush_contents(log, history, record->number + 1);
            break;
        }
        if (record->contents.start >= range.start && record->contents.end <= range.end && inside) {
            make_durable(log, record);
            continue;
        }
        flushed = record->number;
        /* Outside a recording the later sizes have no records now, so this size must not count. */
        if (resizes && !log->recording)
            record->contents.sized = false;
        else if (resizes && !record->contents.sized_at)
            record->contents.sized_at = log->next;
        if (inside && record->contents.start < range.start)
            head.end = MAX(head.end, MIN(record->contents.end, range.end));
        else if (inside)
            tail.start = MIN(tail.start, record->contents.start);
    }
    flush_contents(log, history, flushed);
    add_range(log, history, head);
    add_range(log, history, tail);
    return sized;
}

static void fail_writes(struct crash *log, struct history *history)
{
    for (struct undo_record *record = NULL; (record = earlier(history, record));) {
        if (record->failed_at)
            break;
        if (record->kind == RECORD_WRITE && !record->durable_at) {
            record->failed_at = log->next;
            history->failed_writes++;
        }
    }
}

static void add_due(struct crash *log, struct undo_record *record, struct undo_record ***tail)
{
    if (!record || record->durable_at)
        return;
    log_unlist_slots(record);
    record->durable_at = log->next;
    record->next_due = NULL;
    **tail = record;
    *tail = &record->next_due;
}

/*
 * How many of the record's needs must become durable with it. A file that never had a durable name
 * cannot be lost by moving into a directory that has none, so its firm needs are enough.
 */
static size_t needs_to_flush(const struct crash *log, const struct undo_record *record)
{
    const struct undo_record *const made = log_at(log, record->subject->made);
    const bool is_new = made && (!made->durable_at || made->durable_at == log->next);
    return is_new ? record->names.firm_count : record->names.need_count;
}

/* Whether the slot is the name that a rename to another directory has left. */
static bool is_departure(const struct slot *slot)
{
    const struct undo_record *const record = slot->record;
    return record->kind == RECORD_RENAME && record->names.count == 2 &&
           record->names.slots[1].dir != slot->dir;
}

static void flush_directory(struct crash *log, struct history *dir, bool with_departures)
{
    struct undo_record *due = NULL;
    struct undo_record **tail = &due;
    for (const struct cds_list_head *passed = &dir->slots; passed->next != &dir->slots;) {
        const struct slot *const slot = cds_list_entry(passed->next, struct slot, link);
        if (with_departures || !is_departure(slot))
            add_due(log, slot->record, &tail);
        else
            passed = passed->next;
    }
    for (const struct undo_record *record = due; record; record = record->next_due)
        for (size_t i = 0, count = needs_to_flush(log, record); i < count; i++)
            add_due(log, log_at(log, record->names.needs[i]), &tail);

    while (due && !log->recording) {
        struct undo_record *const record = due;
        due = record->next_due;
        log_drop(log, record);
    }
}

static void commit_journal(struct crash *log, uint64_t end)
{
    for (uint64_t number = MAX(log->committed, log->oldest); number < end; number++) {
        struct undo_record *const record = log_at(log, number);
        if (record && !record->durable_at && record_is_metadata(record))
            make_durable(log, record);
    }
    log->committed = MAX(log->committed, end);
}

/* Whether the file's unsynced changes have left its size as the disk has it. */
static bool size_has_come_back(const struct history *history)
{
    const struct undo_record *first = NULL;
    for (const struct undo_record *record = NULL; (record = earlier(history, record));)
        if (!record->durable_at && record->contents.sized)
            first = record;
    return first && first->contents.old_size == history->inode->data.size;
}

/* Syncs the contents. Returns what flush_range() does. */
static uint64_t flush_data(struct crash *log, struct history *history, struct crash_range range)
{
    const uint64_t size = history->inode->data.size;
    range.start -= range.start % PAGE_BYTES;
    range.end = MIN(roundup(MIN(range.end, size), PAGE_BYTES), size);
    if ((range.start || range.end < size) && !history->failed_writes)
        return range.start < range.end ? flush_range(log, history, range) : 0;
    if (size_has_come_back(history))
        history->resized = 0;
    flush_contents(log, history, log->next);
    return history->resized;
}

/*
 * As on ext4, a journal is committed as far as the file's own last change, which for fdatasync(2)
 * is its creation or its last new size. Syncing a directory commits all of it.
 */
static uint64_t commit_end(const struct crash *log, const struct history *history,
                           enum crash_flush how, uint64_t resized)
{
    if (inode_is_dir(history->inode))
        return log->next;
    return how == FLUSH_ALL ? history->changed : MAX(resized, history->made + 1);
}

/* btrfs does not sync a removed file, though a crash may bring its name back. */
static bool is_removed_file(const struct inode *inode)
{
    return !inode_is_dir(inode) && inode_is_removed(inode) && !(inode->flags & INODE_LINKABLE);
}

static void flush(struct crash *log, struct inode *inode, enum crash_flush how,
                  struct crash_range range)
{
    struct history *const history = inode == log->output ? NULL : log_mention(log, inode);
    if (!history)
        return;
    struct undo_record *const point =
        log_point(log, how == FLUSH_DATA ? EVENT_FDATASYNC : EVENT_FSYNC, inode);
    if (how == FLUSH_FAILED) {
        fail_writes(log, history);
    } else if (log->model == CRASH_STRICT && is_removed_file(inode)) {
        if (point)
            point->commits = commit_end(log, history, how, history->resized);
    } else {
        const uint64_t end = commit_end(log, history, how, flush_data(log, history, range));
        if (point)
            point->commits = end;
        if (log->model == CRASH_JOURNAL) {
            commit_journal(log, MIN(end, log->next));
        } else {
            flush_directory(log, history, false);
            if (how == FLUSH_ALL)
                flush_attributes(log, history);
        }
    }
    log_unmention(log, history);
}

static struct announcement *announcement_of(const struct crash *log, uint32_t thread)
{
    struct announcement *const all = log->announced.items;
    for (size_t i = 0; i < log->announced.count; i++)
        if (all[i].thread == thread)
            return &all[i];
    return NULL;
}

void crash_announce(struct crash *crash, uint32_t thread, uint64_t ino, struct crash_range range)
{
    if (!thread || !log_begin(crash))
        return;
    struct announcement *at = announcement_of(crash, thread);
    if (at && at->ino == ino)
        range =
            (struct crash_range){MIN(at->range.start, range.start), MAX(at->range.end, range.end)};
    if (!at && crash->announced.count < ANNOUNCEMENTS_MAX)
        at = array_grow(&crash->announced, sizeof *at, 1);
    if (at) {
        *at = (struct announcement){thread, ino, range};
    } else {
        /* A range may now be incomplete, which does no harm once everything is durable. */
        crash->announced.count = 0;
        crash->starved = true;
    }
    log_end(crash);
}

/* A mark is an announcement of the whole file by thread 0. */
static bool is_marked(const struct crash *log, uint64_t ino)
{
    const struct announcement *const all = log->announced.items;
    for (size_t i = 0; i < log->announced.count; i++)
        if (!all[i].thread && all[i].ino == ino)
            return true;
    return false;
}

void crash_widen_sync(struct crash *crash, const struct inode *inode)
{
    if (!log_begin(crash))
        return;
    const struct announcement mark = {0, inode->node.ino, whole_file};
    if (!is_marked(crash, mark.ino))
        crash->starved |= array_push(&crash->announced, &mark, sizeof mark) != 0;
    log_end(crash);
}

void crash_flush(struct crash *crash, struct inode *inode, enum crash_flush how, uint32_t thread)
{
    if (!log_begin(crash))
        return;
    const uint64_t ino = inode->node.ino;
    const bool marked = is_marked(crash, ino);
    const struct announcement *const at = thread ? announcement_of(crash, thread) : NULL;
    flush(crash, inode, how, at && at->ino == ino && !marked ? at->range : whole_file);
    struct announcement *const all = crash->announced.items;
    for (size_t i = crash->announced.count; i--;)
        if ((thread && all[i].thread == thread) || (marked && all[i].ino == ino))
            all[i] = all[--crash->announced.count];
    log_end(crash);
}

void crash_flush_range(struct crash *crash, struct inode *inode, enum crash_flush how,
                       struct crash_range range)
{
    if (!log_begin(crash))
        return;
    flush(crash, inode, how, range);
    log_end(crash);
}

bool crash_has_recording(const struct crash *crash)
{
    return crash->output;
}

void crash_sync(struct crash *crash)
{
    if (!log_begin(crash))
        return;
    struct undo_record *const point = log_point(crash, EVENT_SYNC, fs_root(crash->fs));
    if (point)
        point->commits = point->number;
    if (!crash->recording)
        log_clear(crash);
    for (uint64_t number = crash->oldest; number < crash->next; number++) {
        struct undo_record *const record = log_at(crash, number);
        if (record && !record->durable_at && record->kind != RECORD_POINT)
            make_durable(crash, record);
    }
    log_end(crash);
}

void crash_relieve(struct crash *crash)
{
    if (!log_begin(crash))
        return;
    log_clear(crash);
    log_end(crash);
}

/* Frees a list's records. Returns the number of the last that a journal would commit, or 0. */
static uint64_t drop_list(struct crash *log, struct cds_list_head *list)
{
    uint64_t last = 0;
    for (struct cds_list_head *at = list->next, *next; at != list; at = next) {
        struct undo_record *const record = record_of(at);
        next = at->next;
        if (record_is_attributes(record) && record->kind != RECORD_STAMP)
            last = record->number;
        log_drop(log, record);
    }
    return last;
}

static void forget_inode(struct crash *log, struct inode *inode)
{
    if (!log_history(log, inode->node.ino))
        return;
    struct history *const history = log_mention(log, inode);
    (void)drop_list(log, &history->contents);
    uint64_t end = drop_list(log, &history->attributes);
    if (log->model == CRASH_STRICT) {
        flush_directory(log, history, true);
    } else {
        if (!cds_list_empty(&history->slots))
            end = MAX(end,
                      cds_list_entry(history->slots.prev, struct slot, link)->record->number + 1);
        commit_journal(log, end);
    }
    log_unmention(log, history);
}

/* A file of the old subtree is either still in one of its directories, or displaced by an edit. */
static void forget_subtree(struct crash *log, const struct plan *plan)
{
    (void)drop_list(log, &log->points);
    for (size_t i = 0; i < plan->pairs.count; i++) {
        struct inode *const dir = plan_pair(plan, i)->live.inode;
        if (!dir)
            continue;
        forget_inode(log, dir);
        const struct dentry *entry;
        for (uint32_t row = 0; (entry = dcache_each(&dir->node, &row));)
            if (dentry_node(entry)->kind != NODE_DIRECTORY)
                forget_inode(log, inode_of(dentry_node(entry)));
    }
    for (size_t i = 0; i < plan->edits.count; i++)
        if (plan_edit(plan, i)->old)
            forget_inode(log, plan_edit(plan, i)->old);
}

/* The inodes that the rollback has restored have no records, so they are durable already. */
void crash_forget(struct crash *crash, const struct plan *plan)
{
    if (!log_begin(crash))
        return;
    if (plan_pair(plan, 0)->live.inode == fs_root(crash->fs))
        log_clear(crash);
    else
        forget_subtree(crash, plan);
    log_end(crash);
}

void crash_resized(struct crash *crash)
{
    if (!log_begin(crash))
        return;
    log_set_limit(crash);
    log_end(crash);
}
