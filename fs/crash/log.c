#include "fs/crash/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

/* More records than one operation adds. */
#define RING_MARGIN 16

static struct cds_hlist_head *bucket_of(const struct crash *log, uint64_t ino)
{
    return (struct cds_hlist_head *)&log->histories[ino * UINT64_C(0x9e3779b97f4a7c15) >> 48];
}

struct history *log_history(const struct crash *log, uint64_t ino)
{
    for (struct cds_hlist_node *at = bucket_of(log, ino)->next; at; at = at->next) {
        struct history *const history = caa_container_of(at, struct history, bucket);
        if (history->inode->node.ino == ino)
            return history;
    }
    return NULL;
}

bool log_is_beyond_recall(const struct crash *log, const struct inode *inode)
{
    if (!inode->orphan || inode->flags & INODE_LINKABLE)
        return false;
    const struct history *const history = log_history(log, inode->node.ino);
    return !history || !history->former_names;
}

/* The charge is forced, since chmod and unlink must work on a full mount. */
static void *allocate(struct crash *log, size_t bytes)
{
    log->starved |= log->next - log->oldest == log->capacity;
    void *const memory = log->starved ? NULL : malloc(bytes);
    if (!memory) {
        log->starved = true;
        return NULL;
    }
    (void)counter_charge(&log->fs->store.space, bytes, COUNTER_FORCE);
    log->bytes += bytes;
    return memory;
}

static void release(struct crash *log, void *memory, size_t bytes)
{
    counter_release(&log->fs->store.space, bytes);
    log->bytes -= bytes;
    free(memory);
}

struct history *log_mention(struct crash *log, struct inode *inode)
{
    struct history *history = log_history(log, inode->node.ino);
    if (!history && (history = allocate(log, sizeof *history))) {
        *history = (struct history){.inode = inode};
        CDS_INIT_LIST_HEAD(&history->contents);
        CDS_INIT_LIST_HEAD(&history->attributes);
        CDS_INIT_LIST_HEAD(&history->slots);
        cds_hlist_add_head(&history->bucket, bucket_of(log, inode->node.ino));
        inode_get(inode);
    }
    if (history)
        history->mentions++;
    return history;
}

void log_unmention(struct crash *log, struct history *history)
{
    if (!history || --history->mentions)
        return;
    cds_hlist_del(&history->bucket);
    inode_put(log->fs, history->inode);
    release(log, history, sizeof *history);
}

struct undo_record *log_add(struct crash *log, enum record_kind kind, struct inode *inode,
                            size_t extra)
{
    struct history *const subject = inode ? log_mention(log, inode) : NULL;
    struct undo_record *const record =
        subject || !inode ? allocate(log, sizeof *record + extra) : NULL;
    if (!record) {
        log_unmention(log, subject);
        return NULL;
    }
    memset(record, 0, sizeof *record);
    record->number = log->next++;
    record->bytes = sizeof *record + extra;
    record->subject = subject;
    record->kind = kind;
    if (log->recording) {
        record->output = log->output->data.size;
        record->author = witness_author();
    }
    log->ring[record->number & (log->capacity - 1)] = record;

    CDS_INIT_LIST_HEAD(&record->link);
    if (subject && record_is_contents(record))
        cds_list_add_tail(&record->link, &subject->contents);
    else if (subject && record_is_attributes(record))
        cds_list_add_tail(&record->link, &subject->attributes);
    else if (kind == RECORD_POINT)
        cds_list_add_tail(&record->link, &log->points);
    if (log->model == CRASH_JOURNAL && kind != RECORD_STAMP && !record_is_contents(record))
        log->last_ordered = record->number;
    return record;
}

void log_hold(struct crash *log, struct undo_record *record, uint64_t bytes)
{
    record->held += bytes;
    log->held += bytes;
}

void log_let_go(struct crash *log, struct undo_record *record)
{
    if (record_is_contents(record))
        data_clear(&log->fs->store, &record->contents.before);
    else if (record_is_attributes(record))
        xattrs_free(log->fs, record->attributes.xattrs);
    log->held -= record->held;
    record->held = 0;
}

/* If the record changes names, the caller has already released its slots. */
static void discard(struct crash *log, struct undo_record *record)
{
    log->ring[record->number & (log->capacity - 1)] = NULL;
    log_let_go(log, record);
    cds_list_del(&record->link);
    if (record->failed_at)
        record->subject->failed_writes--;
    log_unmention(log, record->subject);
    release(log, record, record->bytes);
}

static void discard_list(struct crash *log, struct cds_list_head *list)
{
    for (struct cds_list_head *at = list->next, *next; at != list; at = next) {
        next = at->next;
        discard(log, record_of(at));
    }
}

void log_unlist_slots(struct undo_record *record)
{
    for (unsigned i = 0; i < record->names.count; i++) {
        cds_hlist_del(&record->names.slots[i].bucket);
        cds_list_del(&record->names.slots[i].link);
    }
}

/* A removed file's space comes back as soon as its removal is durable. */
static void drop_slots(struct crash *log, struct undo_record *record)
{
    if (!record->durable_at)
        log_unlist_slots(record);
    for (unsigned i = 0; i < record->names.count; i++) {
        const struct slot *const slot = &record->names.slots[i];
        if (slot->before && !--slot->before->former_names && slot->before->inode->orphan) {
            discard_list(log, &slot->before->contents);
            discard_list(log, &slot->before->attributes);
        }
        log_unmention(log, slot->before);
        log_unmention(log, slot->dir);
    }
}

void log_drop(struct crash *log, struct undo_record *record)
{
    if (record_is_names(record))
        drop_slots(log, record);
    log->records_dropped += log->recording;
    log->points_dropped += record->kind == RECORD_POINT;
    discard(log, record);
}

void log_cancel(struct crash *log, struct undo_record *record)
{
    if (!record)
        return;
    log->next -= record->number + 1 == log->next;
    log->committed = MIN(log->committed, log->next);
    discard(log, record);
}

/* Makes the oldest record durable. All that it needs is older, and so is durable already. */
static void write_back_oldest(struct crash *log)
{
    struct undo_record *const record = log_at(log, log->oldest);
    if (record)
        log_drop(log, record);
    log->oldest++;
}

void log_clear(struct crash *log)
{
    while (log->oldest < log->next)
        write_back_oldest(log);
    log->starved = false;
}

bool log_relieve(struct crash *log)
{
    if (log->starved)
        return false;
    const uint64_t kept = log->bytes + log->held;
    while (log->oldest < log->next && kept - (log->bytes + log->held) < BLOCK_BYTES)
        write_back_oldest(log);
    log->starved = log->oldest == log->next;
    return true;
}

void log_set_limit(struct crash *log)
{
    const struct store *const store = &log->fs->store;
    log->limit = counter_read(&log->fs->store.space).limit / 2;
    if (store->cold && store->cold->spill.fd < 0)
        log->limit = MIN(log->limit, store->cold->budget / 2);
    if (!log->recording)
        log->limit = MIN(log->limit, LOG_BYTES);
}

bool log_begin(struct crash *log)
{
    if (!log)
        return false;
    rwlock_lock(&log->lock);
    if (!log->replay)
        return true;
    rwlock_unlock(&log->lock);
    return false;
}

void log_end(struct crash *log)
{
    if (log->starved)
        log_clear(log);
    while (log->oldest < log->next && (log->next - log->oldest > log->capacity - RING_MARGIN ||
                                       log->bytes + log->held > log->limit))
        write_back_oldest(log);
    rwlock_unlock(&log->lock);
}

void log_stamp(struct crash *log, struct inode *inode)
{
    const struct history *const history = log_history(log, inode->node.ino);
    const struct undo_record *const last = history ? record_last(&history->attributes) : NULL;
    if (last && last->kind == RECORD_STAMP && !last->durable_at &&
        last->number > MAX(log->last_point, log->last_ordered))
        return;
    struct undo_record *const record = log_add(log, RECORD_STAMP, inode, 0);
    if (record) {
        node_attr_read(&inode->node, &record->attributes.before);
        record->attributes.flags = inode_user_flags(inode);
    }
}

struct undo_record *log_point(struct crash *log, enum event_kind kind, struct inode *inode)
{
    struct undo_record *const record = log->recording ? log_add(log, RECORD_POINT, inode, 0) : NULL;
    if (record) {
        record->point = kind;
        log->last_point = record->number;
    }
    return record;
}

uint64_t log_hash_name(uint64_t dir_ino, struct name name)
{
    const uint64_t hash = XXH3_64bits_withSeed(name.bytes, name.length, dir_ino);
    return hash ? hash : 1;
}

int log_reset(struct crash *log, bool recording)
{
    const uint64_t capacity = recording ? RECORDING_RECORDS : LOG_RECORDS;
    struct undo_record **const ring = calloc(capacity, sizeof *ring);
    if (!ring)
        return -ENOMEM;
    log_clear(log);
    free(log->ring);
    log->ring = ring;
    log->capacity = capacity;
    log->recording = recording;
    log_set_limit(log);
    return 0;
}
