/* Changing an inode's attributes, as chmod(2), chown(2), truncate(2) and utimensat(2) do. */
#pragma once

#include "fs/core/fs.h"

struct progress;

enum {
    CHANGE_MODE = 1 << 0,
    CHANGE_UID = 1 << 1,
    CHANGE_GID = 1 << 2,
    CHANGE_SIZE = 1 << 3,
    CHANGE_ATIME = 1 << 4,
    CHANGE_MTIME = 1 << 5,
    CHANGE_DROP_SETID = 1 << 6,  /* set-user-id, and set-group-id if the group may execute */
    CHANGE_DROP_SETGID = 1 << 7, /* set-group-id regardless */
    CHANGE_FLAGS = 1 << 8,
    CHANGE_CTIME = 1 << 9, /* to a given time, and not to the present */
};

struct inode_change {
    unsigned fields; /* CHANGE_* */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    unsigned flags; /* INODE_USER_FLAGS */
    uint64_t size;
    struct timespec atime, mtime, ctime; /* tv_nsec may be UTIME_NOW */
};

/*
 * Applies all of change, or none. A new mode rewrites the access ACL's mask.
 * Only CHANGE_SIZE can answer -EWOULDWAIT (see file.h); without it, progress may be NULL.
 */
int inode_change(struct fs *fs, struct inode *inode, const struct inode_change *change,
                 struct progress *progress);

/* The same, but it waits for cold data if it must. */
int inode_change_waiting(struct fs *fs, struct inode *inode, const struct inode_change *change);
