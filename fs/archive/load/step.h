/*
 * A load is a series of steps, which a reader makes and the extractor applies.
 *
 *   tar.c, zip.c or import.c  ->  reader.c  ->  extractor.c  ->  the filesystem
 *
 * For `rcufs load` the reader runs in the command, with its caller's rights, and the extractor in
 * the daemon. Each step then travels as a struct step, followed by its name and its bytes.
 */
#pragma once

#include <stdint.h>

/* The attributes of a member, which is one file, directory or link of an archive. */
struct member {
    uint32_t mode, unused;
    int64_t uid, gid;
    uint64_t size, rdev;
    struct member_time {
        int64_t seconds, nanoseconds; /* nanoseconds is UTIME_OMIT if the archive has no time */
    } atime, mtime;
};

enum step_kind {
    STEP_CREATE, /* begins a member: name is its path, and the bytes are a symlink's target */
    STEP_LINK,   /* begins a hard link: name is its path, and the bytes are its target's path */
    STEP_DATA,   /* gives the current member the bytes at offset */
    STEP_XATTR,  /* gives it an extended attribute or an ACL, after all of its data */
    STEP_END,    /* tells the daemon that the load is complete */
};

struct step {
    uint32_t kind, name_length;
    uint64_t length, offset;
    struct member member; /* for STEP_CREATE and STEP_LINK */
};

/* The most bytes of a step's name, or of its bytes. BOUND_PATH is a little less. */
#define STEP_PART_MAX (UINT32_C(17) << 20)
