/* A draft is a file's next version on the disk, under a temporary name until it is complete. */
#pragma once

#include <stdbool.h>

#include "fs/core/fs.h"

struct draft_name {
    char text[32];
};

/*
 * A path's draft always has the same name, so a second attempt replaces what a power cut left of
 * the first. The draft of a moved file may by then be its only copy, so its name depends on nonce,
 * which differs for each attempt. For all others nonce is 0.
 */
struct draft_name draft_name(const char *path, uint64_t nonce);

/* Whether that is the name of a draft whose bytes the base directory never depends on. */
bool draft_is_disposable(const char *name);

/* Removes a file or an empty directory. Succeeds if there is none. */
int draft_remove(int dir, const char *name);

/* For a file that cannot keep its group: the one that it has gets no more than everybody else. */
mode_t draft_narrow_group(mode_t mode);

/* Either id may be -1, for the one that the file has. */
struct owner {
    uid_t uid;
    gid_t gid;
};

/*
 * Makes a regular file like inode, and returns its descriptor without syncing it. buffer has
 * DRAFT_BUFFER bytes.
 */
#define DRAFT_BUFFER ((size_t)1 << 20)
int draft_make_file(struct fs *fs, int dir, const char *name, struct inode *inode,
                    struct owner owner, char *buffer);

/* The same for a symlink, a FIFO or a device. Returns 0. */
int draft_make_special(int dir, const char *name, struct inode *inode, struct owner owner);

/*
 * Gives a file or a directory the owner, and inode's mode and xattrs where those differ from
 * former's, which is NULL for a new one. An owner that this user may not give is left out.
 */
int draft_set_attributes(int fd, struct inode *inode, struct inode *former, struct owner owner);
