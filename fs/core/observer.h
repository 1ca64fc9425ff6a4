/*
 * The core announces each operation that may change the filesystem, so that no caller has to
 * remember to. The crash log listens. Without an observer, an operation pays for one test of a
 * pointer.
 *
 * A rollback and a crash replace whole subtrees without these operations, and report to a struct
 * invalidator instead.
 */
#pragma once

#include "dcache/name.h"
#include "fs/core/super.h"

enum operation_kind {
    OPERATION_CREATE,
    OPERATION_TMPFILE,
    OPERATION_LINK,
    OPERATION_UNLINK,
    OPERATION_RMDIR,
    OPERATION_RENAME,

    OPERATION_SETATTR,
    OPERATION_SETXATTR, /* also removes one */
    OPERATION_WRITE,
    OPERATION_COPY,
    OPERATION_ALLOCATE,
};

/* The arguments of one call to names.h, setattr.h, xattr.h or file.h. */
struct operation {
    enum operation_kind kind;
    struct inode *dir;
    struct name name;
    struct inode *inode; /* the inode to change, or to link */
    uint64_t offset, length;
    const void *bytes; /* to write, or an xattr's value */
    int flags;         /* of xattr_set(), or the mode of file_allocate() */
    union {
        const struct creation *creation;
        const struct renaming *renaming;
        const struct inode_change *change;
        const struct file_range *source;
        const char *xattr;
    };
    struct progress *progress;
    struct inode **out;
};

/*
 * Context: that of the operation, before it has taken any lock.
 * notify() carries the operation out by operation_perform(), and returns its result. It can thus
 * look at the state before and after, hold a lock across both, and retry.
 */
struct observer {
    int (*notify)(struct observer *observer, struct operation *operation);
};

/*
 * Between these calls, the calling thread's operations are not announced. This is for filling a
 * tree that is not yet part of the filesystem, as a load does. The calls nest.
 */
void observer_mute(void);
void observer_unmute(void);
bool observer_is_muted(void);

/* Every operation begins with this test, and if it is true returns observer_notify(). */
static inline bool observer_listens(const struct fs *fs)
{
    return __builtin_expect(!!fs->observer, false) && !observer_is_muted();
}

int observer_notify(struct fs *fs, struct operation *operation);

/* For an observer: carries out the operation that it has been told of. */
int operation_perform(struct fs *fs, const struct operation *operation);
