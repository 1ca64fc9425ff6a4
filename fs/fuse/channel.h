/* One descriptor of the kernel's connection. A reply leaves by the one that its request came by. */
#pragma once

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

/* The most that one READ or WRITE moves, and a buffer that holds any request. */
#define TRANSFER_MAX ((size_t)1 << 20)
#define REQUEST_MAX (TRANSFER_MAX + 4096)

/* Newer than the oldest kernel headers that this builds with. */
#define OPCODE_TMPFILE 51
#define OPCODE_STATX 52
#define OPCODE_COPY_FILE_RANGE_64 53
#define INIT_HAS_RESEND (UINT64_C(1) << 39)

struct channel {
    int fd;                    /* non-blocking */
    struct fuse_session *fuse; /* owns fd; NULL while the channel is not open */
};

/* Returns a second descriptor for the connection, with its own requests in progress, or -1. */
int channel_clone(int connection);

/* Context: every request from it has been answered. Does nothing if it is not open. */
void channel_close(struct channel *channel);

/* writev(2) for a message whose first part is its header. */
ssize_t channel_write(int fd, const struct iovec *parts, int count);
