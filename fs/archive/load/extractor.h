/*
 * Puts members into a filesystem under tar's rules, wherever they come from.
 *
 * Each takes filler_create(), filler_write() for its data, filler_settle(), then filler_xattr().
 */
#pragma once

#include <time.h>

#include "dcache/name.h"
#include "fs/archive/identity.h"
#include "fs/archive/pace.h"

struct filler {
    struct fs *fs;
    struct identity identity;
    struct fs_usage limits;
    struct pace pace;
    const char *source; /* for messages */
    struct error *error;
    void *postponed; /* a tsearch(3) tree of what directories get last */
};

struct member {
    mode_t mode;
    int64_t uid, gid;
    uint64_t size;
    dev_t rdev;
    const char *target;           /* symlinks */
    struct timespec atime, mtime; /* tv_nsec may be UTIME_OMIT */
};

/* The caller has set fs, pace, source and error, and zeroed the rest. */
int filler_open(struct filler *filler);

/* If rc is 0, gives directories their times and default ACLs. Returns the load's result. */
int filler_close(struct filler *filler, int rc);

/* Explains a failure at path, or of the whole source if path is NULL. Returns rc. */
int filler_fail(struct filler *filler, int rc, const char *path);

/* As filler_fail(), in the caller's words. */
int filler_refuse(struct filler *filler, int rc, const char *path, const char *reason);

/* False for sockets, and for devices unless real root is loading. */
bool filler_admits(const struct filler *filler, mode_t mode);

/* Replaces whatever has the name, except that a directory stays for a directory. */
int filler_create(struct filler *filler, struct inode *dir, struct name name,
                  const struct member *member, struct inode **out);
int filler_link(struct filler *filler, struct inode *dir, struct name name, struct inode *inode);

int filler_write(struct filler *filler, struct inode *inode, const void *bytes, size_t length,
                 uint64_t offset);

/* Sets the size, owner, mode and times. */
int filler_settle(struct filler *filler, struct inode *inode, const struct member *member);

/* Passes over an attribute that the loading user could not have set. ACLs come this way too. */
int filler_xattr(struct filler *filler, struct inode *inode, const char *name, const void *value,
                 size_t size);
