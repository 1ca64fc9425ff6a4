/* One request, from its message to its reply, over as many attempts as that takes. */
#pragma once

#include "fs/data/progress.h"
#include "fs/fuse/drain.h"

/* Why an attempt did not reply. */
enum request_wait {
    WAIT_NONE,
    WAIT_RETRY, /* for a freeze, a drain, an errand, a shortage or an injected delay to end */
    WAIT_SPACE, /* for FORGETs that are on their way */
    WAIT_DATA,  /* for file_wait(), or for a thread that may read cold blocks */
};

/* The transport fills in the first five, and zeroes the rest. */
struct request {
    struct session *session;
    const struct channel *channel; /* where it came from */
    struct fuse_in_header *in;     /* the whole message */
    char *scratch;                 /* room for any reply, of the thread that has it */
    uint64_t arrival;              /* thread_clock(); 0 once it has been timed */

    unsigned type; /* its row in dispatch.c's table, from the first attempt on */
    bool begun;
    bool greeted;  /* it is an INIT, and libfuse had the memory to take it */
    bool admitted; /* it has its pass and its claims, until it is answered */
    unsigned pass;
    struct inode *claimed[3]; /* ends with NULL */

    enum request_wait wait;
    bool may_block;
    bool queued;  /* it has been through the wait queue */
    bool handled; /* only what follows is left to do */
    /* Called at each attempt, once the claims are gone, until it replies and sets this to NULL. */
    void (*follow_up)(struct request *request);
    struct errand *errand;
    struct drain drain;
    struct progress progress;
    int failure;          /* what file_wait() said: the operation's result, if not 0 */
    uint64_t space_until; /* when to give up WAIT_SPACE */
    uint64_t removals;    /* fs_orphans_made() when that began */
    bool last_try;        /* no more space is on its way */
    unsigned shortages;   /* attempts that found no memory */
    bool dropped;         /* libfuse had no memory for the last attempt at a WRITE */
    uint64_t held_until;  /* see mappings_admit() and harvest_is_due() */

    /* For self_lookup.h. */
    enum {
        LOOKUP_NEW,
        LOOKUP_IN_LINE,
        LOOKUP_AT_DESK,
        LOOKUP_ALONE
    } lookup;
    uint64_t lookup_began; /* thread_clock() */

    /* For intercept.h. */
    bool relieved;
    struct fault_verdict verdict;
    uint64_t harvest;         /* see harvest_is_due() */
    uint64_t delayed_until;   /* thread_clock(), or 0 */
    unsigned clears, crashes; /* those of session->faults when it was judged */
};

/* Hands it to libfuse, which calls a handler. */
void request_handle(struct request *request);

/* The request that libfuse is calling a handler for. */
struct request *request_current(void);

/* Ends its time in the statistics, once. Sending the reply does this. request may be NULL. */
void request_finish(struct request *request);

/* Releases req without a reply, for another attempt once the wait is over. */
void request_wait(fuse_req_t req, enum request_wait wait);

/*
 * For an attempt that has found no memory. Frees what the daemon can spare, and asks for another
 * attempt. Returns false if that has been tried enough.
 */
bool request_seek_memory(struct request *request);

/* Calls request_wait() and returns true if an operation's result may change by waiting. */
bool request_defer(fuse_req_t req, int rc);

/* Replies with rc, which is 0 or a negative errno, unless request_defer() takes it. */
void request_reply(fuse_req_t req, int rc);

/* Replies without libfuse, and without allocating. There are at most REQUEST_PARTS_MAX parts. */
#define REQUEST_PARTS_MAX 320
void request_send(struct request *request, int rc, const struct iovec *parts, unsigned count);
