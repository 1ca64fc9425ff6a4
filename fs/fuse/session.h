/* Serving a filesystem on a FUSE connection that somebody has already mounted. */
#pragma once

#include "base/error.h"
#include "fs/archive/archive.h"
#include "fs/core/fs.h"

#define SESSION_THREADS_MAX 256
#define SESSION_SPIN_DEFAULT 50
#define SESSION_SPIN_MAX 10000

struct session;

struct session_config {
    unsigned cpus;    /* how many the process may keep busy; 0 for all that its affinity allows */
    unsigned threads; /* request workers; 0 for one per CPU, and at least two */
    unsigned spin;    /* microseconds that a worker looks for more work before it sleeps */
    bool debug;       /* print every request on stderr */
    bool allow_root;  /* the mount has allow_other, but only its owner and root are served */
    bool daemon;      /* the process exits soon after session_stop(), and clients may await that */
    bool covers_dev;  /* opening /dev/fuse would wait for this very mount */
    struct target *save; /* borrowed; what control_save_target() writes, or NULL */
};

#define SESSION_REQUEST_TYPES 64

struct session_stats {
    struct fs_usage usage;
    uint64_t memory, peak_memory; /* the daemon's resident bytes */
    uint64_t threads;
    uint64_t pid; /* as the daemon sees it */
    struct {
        uint64_t count, nanoseconds;
    } requests[SESSION_REQUEST_TYPES]; /* by FUSE opcode */
};

/* "lookup", "getattr" and so on; NULL for a type that does not exist. */
const char *session_request_name(unsigned type);

/*
 * Starts the threads, with every signal blocked, and returns once the kernel's INIT is answered.
 * The mount must have default_permissions. Owns connection, also when it fails.
 */
int session_start(struct fs *fs, int connection, const struct session_config *config,
                  struct session **out, struct error *error);

/* Polls readable once the kernel has ended the connection. Owned by the session. */
int session_ended_fd(const struct session *session);

void session_stats(struct session *session, struct session_stats *out);

/* Waits for the pages that mappings have left on their way. Call it before an unmount. */
void session_drain(struct session *session);

/*
 * Stops serving and closes the connection, so that whoever still uses the mount gets ENOTCONN.
 * fs stays whole, and is no longer mounted.
 */
void session_stop(struct session *session);
