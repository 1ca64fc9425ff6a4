/*
 * A load from one process into another's filesystem.
 *
 * The sender reads the archive, so that a bad one cannot harm the receiver, and loads it into a
 * filesystem of its own that stores no data. It sends each file's bytes as they come, and at the
 * end the tree. Each record is followed by its bytes. receiver.h has the other end.
 */
#pragma once

#include "fs/archive/sink.h"
#include "fs/core/fs.h"

#define TRANSFER_BYTES_MAX ((size_t)128 << 10)

enum transfer_kind {
    TRANSFER_DATA,  /* bytes at an offset */
    TRANSFER_ENTRY, /* a name, then a symlink's target; each with a NUL. The top's name is empty. */
    TRANSFER_XATTR, /* a name with its NUL, then the value */
    TRANSFER_END,
};

struct transfer_record {
    uint32_t kind, length;
    uint64_t ino; /* the sender's */
    union {
        uint64_t offset;
        uint64_t parent;
    };
    uint64_t size;
    uint32_t mode, uid, gid, rdev;
    struct {
        int64_t seconds, nanoseconds;
    } atime, mtime;
};

int transfer_data(const struct sink *sink, const struct inode *file, const char *bytes,
                  size_t length, uint64_t offset);

/* Context: nothing changes fs. Sends every inode's names and attributes, and the end. */
int transfer_tree(const struct sink *sink, struct fs *fs);
