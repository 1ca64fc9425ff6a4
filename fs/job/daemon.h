/* The serving process, for `mount` and `run`. */
#pragma once

#include "fs/core/fs.h"
#include "fs/mount/service.h"
#include "fs/options/options.h"

enum daemon_kind {
    DAEMON_FOREGROUND,
    DAEMON_DETACHED,
    DAEMON_ATTENDED, /* keeps stderr, reports again at its end, and ends when its parent does */
};

enum daemon_directory {
    DIRECTORY_GIVEN,
    DIRECTORY_MADE,      /* made at mountpoint, and removed at the end */
    DIRECTORY_TEMPORARY, /* made in a temporary directory, and removed at the end */
};

struct daemon_plan {
    enum daemon_kind kind;
    const struct options *options;
    enum daemon_directory directory;
    const char *mountpoint;
    unsigned missing_parents; /* of a DIRECTORY_MADE, which are made and removed with it */
    bool save_on_success;     /* write save= only if daemon_judge() says so and no byte was lost */
    enum service_mode mode;
};

struct daemon_report {
    int rc;
    struct error error;
    bool no_route;         /* the failure is that this process may not mount */
    char path[PATH_MAX];   /* of the mount */
    struct fs_usage usage; /* this and the fields below are set only in the last report */
    uint64_t peak_memory;
    bool writeback_would_help;
    bool discarded; /* save= was left as it was */
};

struct daemon {
    pid_t pid;
    int channel;
};

/* Warns on stderr of options that are ignored, or would let the mount outgrow memory. */
void daemon_warn(const struct options *options);

/*
 * Serves in this process until the mount is gone or a signal comes. Returns the exit status.
 * Reports go down channel, unless that is -1.
 */
int daemon_serve(const struct daemon_plan *plan, int channel);

/* Serves in a child, which reports once it is serving or has failed. SIGTERM ends it. */
int daemon_fork(const struct daemon_plan *plan, struct daemon *out, struct error *error);

/* Waits for the next report. Returns its rc, or -ECHILD if the daemon died without one. */
int daemon_receive(const struct daemon *daemon, struct daemon_report *out);

/* Tells the daemon, once and before its SIGTERM, whether the mount is worth writing to save=. */
void daemon_judge(const struct daemon *daemon, bool worth_saving);

/* Ends the daemon without a save, and waits until it is gone. */
void daemon_abandon(const struct daemon *daemon);

/* Removes the mount point if it was made for the plan. */
int daemon_remove_directory(const struct daemon_plan *plan, const char *path, struct error *error);
