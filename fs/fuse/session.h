/* What the threads that serve one filesystem on one FUSE connection share. */
#pragma once

#include <semaphore.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <urcu/list.h>

#include "base/cpu.h"
#include "fs/core/fs.h"
#include "fs/core/paths.h"
#include "fs/crash/durable.h"
#include "fs/fault/fault.h"
#include "fs/fuse/channel.h"
#include "fs/fuse/guard.h"
#include "fs/fuse/headroom.h"
#include "fs/fuse/lookup_helper.h"
#include "fs/fuse/own_mount.h"
#include "fs/options/options.h"

#define SESSION_THREADS_MAX 256
#define SESSION_WRITERS 251
#define SESSION_REQUEST_TYPES 64

/* When a lone caller is served on its own CPU: see transport/colocation.h. */
enum colocate {
    COLOCATE_NEVER,
    COLOCATE_IF_SAFE,
    COLOCATE_ALWAYS,
};

struct session_config {
    unsigned cpus;    /* how many the process may keep busy; 0 for all that its affinity allows */
    unsigned threads; /* request workers; 0 for one per CPU, and at least two */
    unsigned spin;    /* microseconds that a worker looks for more work before it sleeps */
    bool debug;       /* print every request on stderr */
    bool shared;      /* the kernel may admit users other than the mount's owner */
    bool allow_root;  /* the mount has allow_other, but only its owner and root are served */
    bool daemon;      /* the process exits soon after the session, and clients may await that */
    bool outlasts;    /* somebody will read the files once the mount is gone */
    bool covers_dev;  /* opening /dev/fuse would wait for this very mount */
    bool prefetch;    /* see transport/prefetch.h */
    bool inherited;   /* another process made the mount, and handed its descriptor over */
    dev_t device;     /* the mount's, or 0 if own_mount.h has to find it */
    enum colocate colocate;
    bool read_only;
    bool delegate;  /* the root directory's owner may crash the mount and add faults */
    bool writeback; /* see writeback.h */
    enum crash_model crash;
};

struct request_counts {
    alignas(CPU_LINE) struct {
        _Atomic uint64_t count, nanoseconds;
    } types[SESSION_REQUEST_TYPES];
    _Atomic uint64_t small_writes; /* see writeback_count() */
};

#define MINOR_OF_LINUX_6_1 37 /* the protocol's minor version, in words[1] of the greeting */

/* The kernel's INIT request. */
struct greeting {
    struct fuse_in_header header;
    uint32_t words[64];
};

#define SESSION_IOCTL_TYPE 'R' /* of the control channel's ioctls */

/* How the control channel takes part in requests. */
struct session_control {
    void *context;
    /* Answers an ioctl that is not about the files. in has the size that the command states. */
    void (*ioctl)(void *context, fuse_req_t req, unsigned command, const void *in);

    atomic_uint expecting; /* the next two are asked only while this is not 0 */
    /* Whether a SETATTR that sets nothing is a client's write check: see control/protocol.h. */
    bool (*takes_write_check)(void *context, const struct fuse_in_header *in);
    /* Puts a staged inode in place of the one about to be made. -ENODATA if none is meant. */
    int (*graft)(void *context, const struct fuse_in_header *in, const char *name, mode_t type,
                 struct inode **out);
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): what is written often has its own lines
struct session {
    struct fs *fs;
    struct crash *crash; /* NULL without crash= */
    struct faults faults;
    struct {
        atomic_bool on;
        _Atomic uint64_t asked, done;
        sem_t wake;
    } harvests; /* see harvest.h */
    struct session_config config;
    struct own_mount mount;
    int connection; /* the descriptor of channels[0] */
    int ended,
        trim_event; /* eventfds: the kernel has ended the connection; see session_request_trim() */
    sem_t retry;    /* see session_retry() */
    uid_t owner;
    unsigned threads;      /* workers, besides which there may be a colocated one */
    uint64_t kernel_flags; /* those of its INIT request */
    bool initialised;
    bool sees_callers;   /* see session_caller() */
    bool caches_missing; /* the kernel may cache that a name does not exist */
    /* The kernel ignores overtaken attributes in the replies to SETATTR and LOOKUP too. */
    bool drops_late_replies;
    /* The kernel drops a page that was read during an asynchronous direct write. */
    bool drops_overwritten_pages;
    bool checks_nameless; /* see self_lookup.h, as for the next six */
    atomic_bool has_paths;
    bool used_paths; /* since the housekeeping last looked */
    pthread_mutex_t paths_lock;
    struct paths paths;
    struct lookup_desk desk;
    struct {
        _Atomic uint64_t unique; /* whoever changes it to 0 has the request and the desk */
        int fd;
    } at_desk; /* the request whose order is there */
    struct {
        pthread_mutex_t lock; /* a leaf */
        struct cds_list_head offered;
    } aliases;               /* see alias.h */
    atomic_bool has_errands; /* they may be started: see errand.h */
    atomic_uint errands;     /* that run */
    struct guard guard;
    struct headroom headroom;
    struct mappings *mappings; /* NULL unless a transport serves the session */
    atomic_bool stopping;
    atomic_bool full, closed;       /* why writeback.h stops writers */
    atomic_bool trim_wanted;        /* something changed since housekeeping last looked */
    _Atomic uint64_t last_loss;     /* when a lost page was last logged */
    struct session_control control; /* all zero if there is none */
    struct request_counts *counts;
    unsigned count_slots;
    struct greeting greeting;
    struct channel channels[SESSION_THREADS_MAX]; /* by worker */

    /* For writeback.h: the thread that last began to write to a file, in a slot of that file's. */
    alignas(CPU_LINE) _Atomic uint64_t writers[SESSION_WRITERS];

    alignas(CPU_LINE) atomic_uint long_forgets; /* in progress, and freeing much */
    /* Bytes of the WRITEs that carry a mapping's pages: read, answered, and when last drained. */
    _Atomic uint64_t mapped_begun, mapped_ended, mapped_drained;
    /* By worker: odd while it may have read a request that is not in mapped_begun yet. */
    struct {
        alignas(CPU_LINE) _Atomic uint64_t count;
    } reads[SESSION_THREADS_MAX + 1];
};

/*
 * Marks fs as mounted, or returns -EBUSY. Starts no thread, and opens no channel.
 * Owns connection, also when it fails.
 */
int session_new(struct fs *fs, int connection, const struct session_config *config,
                struct session **out);

/* Closes the connection, so that whoever still uses the mount gets ENOTCONN. fs stays whole. */
void session_free(struct session *session);

/* channel_clone(), unless that would wait for this very mount. */
int session_clone_connection(const struct session *session);

/* Tells the housekeeping that memory may have been freed. */
void session_request_trim(struct session *session);

/* Has the requests that wait tried again now, and not at their next turn. */
void session_retry(struct session *session);

/*
 * The thread that sent a request, as /proc and system calls know it here, or 0 if that is unknown.
 * The kernel numbers callers in the PID namespace of whoever made the mount. After a handover that
 * namespace may not be the daemon's, and the same number may then belong to an unrelated process.
 * So in->pid itself serves only to tell callers apart.
 */
static inline pid_t session_caller(const struct session *session, const struct fuse_in_header *in)
{
    return session->sees_callers ? (pid_t)in->pid : 0;
}

/* A node id is an inode's address, which the kernel's reference keeps valid. */
static inline struct inode *session_inode(const struct session *session, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? fs_root(session->fs) : (struct inode *)(uintptr_t)id;
}

static inline fuse_ino_t session_node_id(const struct session *session, const struct inode *inode)
{
    return inode == fs_root(session->fs) ? FUSE_ROOT_ID : (uintptr_t)inode;
}
