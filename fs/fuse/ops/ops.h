/* The handlers. Each turns one request into a call of fs/core, and its result into the reply. */
#pragma once

#include "fs/fuse/request.h"

void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_attributes(struct fuse_lowlevel_ops *ops);
void ops_add_xattrs(struct fuse_lowlevel_ops *ops);
void ops_add_data(struct fuse_lowlevel_ops *ops);
void ops_add_fsync(struct fuse_lowlevel_ops *ops);

/* For a WRITE that has ended, with its open flags: under crash=, honours O_DSYNC and O_SYNC. */
void ops_sync_write(const struct request *request, uint64_t offset, int flags);
void ops_add_ioctl(struct fuse_lowlevel_ops *ops);

/* Fails a WRITE that libfuse had no memory to pass on. */
void ops_drop_write(struct request *request);

/* libfuse knows TMPFILE only from 3.17, and STATX from 3.18. */
void ops_tmpfile(fuse_req_t req, fuse_ino_t parent, mode_t mode, struct fuse_file_info *file);
void ops_statx(struct request *request);

/*
 * Whether a LOOKUP asks for the inode that it names. The kernel calls a file "/" when it knows it
 * only by a handle, and overlayfs has that name checked like any other.
 */
static inline bool ops_names_itself(const char *name)
{
    return (*name == '.' || *name == '/') && !name[1];
}

/* Gets the attributes for a reply, and returns for how many seconds the kernel may keep them. */
double ops_attributes(const struct request *request, struct inode *inode, struct stat *out);
