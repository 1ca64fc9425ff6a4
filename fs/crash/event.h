/*
 * The log as the client sees it. These structures go over the control channel as they are, and
 * fs/explore puts them into words.
 */
#pragma once

#include <stdint.h>

/* The process that made an operation. All zero if it is not known. */
struct author {
    uint32_t pid;
    char name[16];
};

enum event_kind {
    EVENT_WRITE,
    EVENT_ERASE,
    EVENT_RESIZE,

    EVENT_ATTRIBUTES,
    EVENT_XATTRS,
    EVENT_TIMES, /* those that other changes have moved */

    EVENT_CREATE,
    EVENT_LINK,
    EVENT_REMOVE,
    EVENT_RENAME,
    EVENT_EXCHANGE,

    /* The rest are the crash points. */
    EVENT_FSYNC,
    EVENT_FDATASYNC,
    EVENT_SYNC,          /* sync(2), syncfs(2) or the command; the subject is the root */
    EVENT_BEFORE_RENAME, /* the rename is the next record that changes a name */
    EVENT_END,
};

/* An inode as it is now, and not as it was at the event. */
struct event_file {
    uint64_t ino; /* 0 for none */
    uint64_t size;
    uint64_t read_at; /* the number of the event that followed its first read, or 0 */
    uint32_t reader;  /* the process of that read */
    uint32_t mode, links;
};

/*
 * One record, or a run of writes that continue each other. Two paths follow it, each with its NUL
 * and as of that time: the subject's, which is empty if it had none, and a rename's destination.
 */
struct event {
    uint64_t number, last;   /* of its first and last record */
    uint64_t durable_at;     /* it is durable in a crash before this number and later; 0: never */
    uint64_t output;         /* how much the command had printed */
    uint64_t start, end;     /* the bytes that it changes */
    uint64_t old_size, size; /* of the subject, around a change to its contents */
    uint64_t directory;      /* the inode that holds the name; a rename's destination */
    struct event_file subject;
    struct event_file victim; /* what a rename's destination named before */
    struct author author;
    uint32_t kind; /* enum event_kind */
};

/* The last operation that got an injected error. */
struct refusal {
    uint64_t at; /* the number of the event that followed it, or 0 if there was none */
    uint32_t op; /* enum fault_op */
    struct author author;
};

/* A trace is this, then the events, newest first, and then the refusal's path with its NUL. */
struct trace_header {
    uint64_t events;
    uint64_t dropped; /* records that a recording no longer has */
    struct refusal refusal;
    uint64_t ordered; /* the model keeps names in order */
};

/* What a crash loses of one record. */
struct event_loss {
    uint64_t number;
    uint64_t bytes, offset; /* of a change to contents; offset is that of the first lost byte */
    uint64_t old_size, size;
    uint8_t body, resize; /* it loses some of the change itself; it loses the new size */
    uint8_t whole;        /* nothing of the record survives */
    uint8_t failed;       /* a failed fsync has dropped it */
};
