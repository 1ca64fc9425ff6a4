#include "fs/crash/durable.h"

#include <sys/param.h>

#include "fs/crash/log.h"
#include "fs/snapshot/plan.h"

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

/* Flushes a list, whose durable records come first. Returns whether a size became durable. */
static bool flush_list(struct crash *log, struct cds_list_head *list)
{
    bool sized = false;
    for (struct cds_list_head *at = list->prev; at != list && !record_of(at)->durable_at;) {
        struct undo_record *const record = record_of(at);
        at = at->prev;
        if (record->failed_at)
            continue;
        sized |= record_is_contents(record) && record->contents.sized;
        make_durable(log, record);
    }
    return sized;
}

static void fail_writes(struct crash *log, struct history *history)
{
    const struct cds_list_head *const list = &history->contents;
    for (struct cds_list_head *at = list->prev; at != list; at = at->prev) {
        struct undo_record *const record = record_of(at);
        if (record->durable_at || record->failed_at)
            break;
        if (record->kind == RECORD_WRITE) {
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

static void flush_directory(struct crash *log, struct history *dir)
{
    struct undo_record *due = NULL;
    struct undo_record **tail = &due;
    while (!cds_list_empty(&dir->slots))
        add_due(log, cds_list_entry(dir->slots.next, struct slot, link)->record, &tail);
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
        if (record && !record->durable_at &&
            (record_is_names(record) || record_is_attributes(record)))
            make_durable(log, record);
    }
    log->committed = MAX(log->committed, end);
}

static void flush(struct crash *log, struct history *history, enum crash_flush how)
{
    const bool sized = flush_list(log, &history->contents);
    if (log->model == CRASH_STRICT) {
        flush_directory(log, history);
        if (how == FLUSH_ALL)
            (void)flush_list(log, &history->attributes);
        return;
    }
    /* As on ext4, fdatasync(2) needs no commit for bytes that were overwritten in place. */
    const struct undo_record *const made = log_at(log, history->made);
    if (how == FLUSH_ALL || sized || inode_is_dir(history->inode) || (made && !made->durable_at))
        commit_journal(log, log->next);
}

void crash_flush(struct crash *crash, struct inode *inode, enum crash_flush how)
{
    if (!log_begin(crash))
        return;
    struct history *const history = inode == crash->output ? NULL : log_mention(crash, inode);
    if (history) {
        (void)log_point(crash, how == FLUSH_DATA ? POINT_FDATASYNC : POINT_FSYNC, inode);
        if (how == FLUSH_FAILED)
            fail_writes(crash, history);
        else
            flush(crash, history, how);
        log_unmention(crash, history);
    }
    log_end(crash);
}

void crash_sync(struct crash *crash)
{
    if (!log_begin(crash))
        return;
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
        flush_directory(log, history);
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
