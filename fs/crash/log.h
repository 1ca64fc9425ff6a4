/*
 * The undo log, for fs/crash alone. Everything here needs the log's lock.
 *
 * Records are numbered in the order of their changes, and sit in a ring under those numbers. One
 * that becomes durable is freed, unless a recording needs it to go back in time.
 */
#pragma once

#include <urcu/hlist.h>
#include <urcu/list.h>

#include "base/array.h"
#include "base/map.h"
#include "fs/core/inode_impl.h"
#include "fs/core/observer.h"
#include "fs/crash/witness.h"
#include "fs/options/options.h"

#define SECTOR_BYTES 512U

/* The bounds on a log. A recording may have more records, and bytes up to half of size=. */
#define LOG_RECORDS (UINT64_C(1) << 18)
#define LOG_BYTES (UINT64_C(256) << 20)
#define RECORDING_RECORDS (UINT64_C(1) << 21)

/* What the log has on one inode, for as long as a record mentions it. */
struct history {
    struct cds_hlist_node bucket;
    struct inode *inode; /* a reference */
    uint64_t mentions;
    struct cds_list_head contents, attributes; /* this inode's records, oldest first */
    struct cds_list_head slots;                /* a directory's slots that are not yet durable */
    uint64_t made, placed;     /* the records that gave it its first name, and its present parent */
    uint64_t former_names;     /* slots that would name this inode if undone */
    uint64_t failed_writes;    /* records that a failed fsync has dropped */
    uint64_t flushed;          /* its contents' records below this number are durable, or failed */
    uint64_t changed, resized; /* log->next after its last change, and its last new size */
    bool mtime_set;            /* by utimensat(2), to a time of the caller's choice */
    bool has_untouched;        /* in a replay, the directory holds an inode that has no history */

    /* Scratch for one pass over the log. */
    bool size_mark, attribute_mark;
};

/* A name that a change has pointed elsewhere. */
struct slot {
    struct cds_hlist_node bucket; /* among the slots not yet durable, newest first */
    struct cds_list_head link;    /* in dir->slots */
    struct undo_record *record;
    struct history *dir;
    struct history *before; /* NULL if there was no such name */
    struct name name;       /* NUL-terminated */
    uint64_t hash;
};

/* A change has the value of the event that reports it. */
enum record_kind {
    RECORD_WRITE = EVENT_WRITE,
    RECORD_ERASE = EVENT_ERASE, /* a hole punched, or a range zeroed */
    RECORD_RESIZE = EVENT_RESIZE,

    RECORD_ATTRIBUTES = EVENT_ATTRIBUTES,
    RECORD_XATTRS = EVENT_XATTRS,
    RECORD_STAMP = EVENT_TIMES, /* the times that a run of other changes has moved */

    RECORD_CREATE = EVENT_CREATE,
    RECORD_LINK = EVENT_LINK,
    RECORD_REMOVE = EVENT_REMOVE,
    RECORD_RENAME = EVENT_RENAME,
    RECORD_EXCHANGE = EVENT_EXCHANGE,

    RECORD_RANGE, /* no change, but the synced part of earlier writes that are still pending */
    RECORD_POINT, /* no change, but a place where crashtest cuts the power */
};

struct undo_record {
    uint64_t number;
    uint64_t durable_at, failed_at; /* log->next when that happened, or 0 */
    uint64_t bytes;                 /* the record's size, which is charged to size= */
    uint64_t held;                  /* about how many other bytes it keeps allocated */
    struct history *subject;        /* the inode that was changed, or named */
    struct cds_list_head link;      /* in the subject's contents or attributes, or log->points */
    uint64_t output;                /* in a recording, the size of log->output */
    struct author author;           /* in a recording */
    enum record_kind kind;
    union {
        uint64_t first_unit;          /* see choice.h */
        struct undo_record *next_due; /* inside an fsync */
        uint64_t commits; /* of a point: a journal's sync there commits the records below this */
    };
    union {
        struct {
            uint64_t start, end;
            uint64_t old_size, new_size;
            uint64_t sized_at;  /* log->next when the size alone became durable, or 0 */
            struct data before; /* at least the sectors of [start, end), unless it appends */
            bool sized;         /* new_size goes to the disk with it */
            bool unfinished;    /* the change had to wait, and its retry reuses this record */
        } contents;
        struct {
            struct node_attr before;
            struct xattr *xattrs;
            unsigned flags; /* INODE_USER_FLAGS */
            bool has_xattrs;
        } attributes;
        struct {
            struct slot *slots; /* of a rename, the source first */
            unsigned count;
            /* The numbers of earlier records that must survive if this one does. */
            uint64_t *needs;
            size_t need_count;
            size_t firm_count; /* the first needs; the rest only keep the file reachable */
        } names;
        enum event_kind point; /* which kind of crash point it is */
    };
};

#define LOG_BUCKETS (1U << 16)

struct crash {
    struct observer observer;
    struct fs *fs;
    enum crash_model model;
    struct rwlock lock; /* held across each change and its record, so that their orders agree */

    struct undo_record **ring;
    uint64_t capacity;
    uint64_t oldest, next;  /* record numbers, from 1 */
    uint64_t committed;     /* under CRASH_JOURNAL, names and attributes below it are durable */
    uint64_t last_ordered;  /* under CRASH_JOURNAL, the last record of a name or an attribute */
    struct array announced; /* see crash_announce() */
    uint64_t bytes, held;   /* the records' sums */
    uint64_t limit;         /* on bytes + held */
    bool starved;           /* there is no room to record this change: see log_add() */

    /* For crashtest. */
    bool recording;
    _Atomic(struct inode *) output; /* a reference to the command's standard output */
    struct cds_list_head points;    /* their records, oldest first */
    uint64_t last_point, points_dropped, records_dropped;
    struct witness witness;
    struct replay *replay; /* set when the recording ends, which stops all logging */

    struct cds_hlist_head histories[LOG_BUCKETS], slots[LOG_BUCKETS];
};

static inline bool record_is_contents(const struct undo_record *record)
{
    return record->kind <= RECORD_RESIZE || record->kind == RECORD_RANGE;
}

static inline bool record_is_attributes(const struct undo_record *record)
{
    return record->kind >= RECORD_ATTRIBUTES && record->kind <= RECORD_STAMP;
}

static inline bool record_is_names(const struct undo_record *record)
{
    return record->kind >= RECORD_CREATE && record->kind <= RECORD_EXCHANGE;
}

static inline bool record_is_metadata(const struct undo_record *record)
{
    return record_is_names(record) || record_is_attributes(record);
}

static inline struct undo_record *record_of(const struct cds_list_head *link)
{
    return cds_list_entry(link, struct undo_record, link);
}

/* The newest in a history's list, or NULL. */
static inline struct undo_record *record_last(const struct cds_list_head *list)
{
    return list->prev == list ? NULL : record_of(list->prev);
}

static inline uint64_t sector_below(uint64_t offset)
{
    return offset - offset % SECTOR_BYTES;
}

static inline uint64_t sector_above(uint64_t offset)
{
    return sector_below(offset + SECTOR_BYTES - 1);
}

/* NULL if that record has been freed. */
static inline struct undo_record *log_at(const struct crash *log, uint64_t number)
{
    return number >= log->oldest && number < log->next ? log->ring[number & (log->capacity - 1)]
                                                       : NULL;
}

/* Takes the lock and returns true, unless there is no log or it takes no more records. */
bool log_begin(struct crash *log);

/* Brings the log back within its bounds, and drops the lock. */
void log_end(struct crash *log);

/* By inode number, so it also finds the history of an inode's copy. NULL if there is none. */
struct history *log_history(const struct crash *log, uint64_t ino);

/* Whether the inode is removed for good: no crash could name it, so it needs no records. */
bool log_is_beyond_recall(const struct crash *log, const struct inode *inode);

/*
 * The log is starved when it has no memory or no room for a record. These two then return NULL, and
 * log_end() makes everything durable. A new record is followed by extra bytes, and has a subject
 * unless inode is NULL.
 */
struct history *log_mention(struct crash *log, struct inode *inode);
struct undo_record *log_add(struct crash *log, enum record_kind kind, struct inode *inode,
                            size_t extra);

void log_unmention(struct crash *log, struct history *history);

/* log_hold() counts bytes that a record keeps allocated. log_let_go() frees just those. */
void log_hold(struct crash *log, struct undo_record *record, uint64_t bytes);
void log_let_go(struct crash *log, struct undo_record *record);

/* Call this when a change to names becomes durable, so that later changes do not need it. */
void log_unlist_slots(struct undo_record *record);

/* Frees a record, so that no crash can undo its change. */
void log_drop(struct crash *log, struct undo_record *record);

/* Frees a record whose change did not happen after all. It may be NULL. */
void log_cancel(struct crash *log, struct undo_record *record);

/* Notes that the inode's times are about to move. */
void log_stamp(struct crash *log, struct inode *inode);

/* Adds a crash point. Returns NULL outside a recording. */
struct undo_record *log_point(struct crash *log, enum event_kind kind, struct inode *inode);

uint64_t log_hash_name(uint64_t dir_ino, struct name name);

/*
 * For an operation that has met ENOSPC: makes the oldest records durable, and returns whether to
 * try again. The last try has a starved log, and so all the room that there is.
 */
bool log_relieve(struct crash *log);

/* Frees every record. */
void log_clear(struct crash *log);

/* Clears the log, and gives it its bounds. Changes nothing when it fails. */
int log_reset(struct crash *log, bool recording);

/* Works out log->limit from size= and mem=. */
void log_set_limit(struct crash *log);
