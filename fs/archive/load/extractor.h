/*
 * Puts members into a filesystem under tar's rules, wherever they come from.
 *
 * Each takes extractor_create(), extractor_write() for its data, extractor_settle(), then
 * extractor_xattr().
 */
#pragma once

#include <time.h>

#include "base/error.h"
#include "base/map.h"
#include "dcache/name.h"
#include "fs/archive/identity.h"
#include "fs/archive/load/dedup.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"
#include "fs/core/fs.h"

struct extractor {
    struct fs *fs;
    struct inode *top;
    const struct sink *sink; /* see struct load */
    struct identity identity;
    struct fs_usage limits;
    struct progress_meter progress;
    const char *source; /* for messages */
    struct error *error;
    struct dedup *dedup;
    struct map postponed;  /* by directory: what it gets last */
    uint64_t default_acls; /* their bytes there, which are charged only at the end */
};

struct member {
    mode_t mode;
    int64_t uid, gid;
    uint64_t size;
    dev_t rdev;
    const char *target;           /* symlinks */
    struct timespec atime, mtime; /* tv_nsec may be UTIME_OMIT */
};

/* The caller has set fs, top, sink, progress, source and error, and zeroed the rest. */
int extractor_open(struct extractor *extractor);

/* If rc is 0, gives directories their times and default ACLs. Returns the load's result. */
int extractor_close(struct extractor *extractor, int rc);

/* Explains a failure at path, or of the whole source if path is NULL. Returns rc. */
int extractor_fail(struct extractor *extractor, int rc, const char *path);

/* As extractor_fail(), in the caller's words. */
int extractor_refuse(struct extractor *extractor, int rc, const char *path, const char *reason);

/* False for sockets, and for devices unless real root is loading. */
bool extractor_admits(const struct extractor *extractor, mode_t mode);

/* Replaces whatever has the name, except that a directory stays for a directory. */
int extractor_create(struct extractor *extractor, struct inode *dir, struct name name,
                     const struct member *member, struct inode **out);
int extractor_link(struct extractor *extractor, struct inode *dir, struct name name,
                   struct inode *inode);

/* A failure to store the bytes may show only in a later call, or in extractor_settle(). */
int extractor_write(struct extractor *extractor, struct inode *inode, const void *bytes,
                    size_t length, uint64_t offset);

/* Sets the size, owner, mode and times. */
int extractor_settle(struct extractor *extractor, struct inode *inode, const struct member *member);

/* Passes over an attribute that the loading user could not have set. ACLs come this way too. */
int extractor_xattr(struct extractor *extractor, struct inode *inode, const char *name,
                    const void *value, size_t size);
