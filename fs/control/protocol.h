/*
 * The control channel's wire format.
 *
 * An ioctl on any directory of the mount returns a socket's address. On that socket the client
 * sends a frame with a command, and gets any number of other frames and then one
 * FRAME_RESULT. Both ends are on one machine, so numbers are in its byte order.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "fs/fuse/session.h"

#define CONTROL_MAGIC UINT32_C(0x72637566)
#define CONTROL_VERSION 1

/* Its layout is the same in every version. */
struct control_address {
    uint32_t magic, version;
    uint32_t owner;
    uint16_t is_daemon, is_root;
    char name[48]; /* in the abstract namespace; NUL-terminated */
};

#define CONTROL_IOCTL _IOR('R', 0xc5, struct control_address)

enum frame_type {
    COMMAND_STATS = 1, /* the result's body is a struct control_stats */
    COMMAND_RESIZE,    /* numbers[0] */
    COMMAND_SNAPSHOT,  /* the body is a name and its NUL, as for the next three */
    COMMAND_DELETE,
    COMMAND_ROLLBACK,
    COMMAND_CLONE, /* numbers: the source's inode number, and the new parent's */
    COMMAND_LIST,  /* the result's body is the names */
    COMMAND_SAVE,  /* numbers[0] is an enum compression; comes with a descriptor */
    COMMAND_SAVE_TARGET,
    COMMAND_PROBE, /* -EBUSY while the kernel's connection lives */
    COMMAND_CRASH, /* see crash_protocol.h, as for the next */
    COMMAND_FAULT,

    FRAME_RESULT = 100,  /* after a failure the body may be its cause, with a NUL */
    FRAME_PROGRESS,      /* numbers: done, total */
    FRAME_INVALIDATIONS, /* comes with a /dev/fuse descriptor, the daemon's own if numbers[0] */
    FRAME_PATHS,         /* follows that; the client delivers both, and answers FRAME_RESULT */
};

struct control_stats {
    struct fs_usage usage;
    uint64_t memory, peak_memory; /* the daemon's resident bytes */
    uint64_t threads;
    uint64_t pid; /* as the daemon sees it */
    struct {
        uint64_t count, nanoseconds;
    } requests[SESSION_REQUEST_TYPES]; /* by FUSE opcode */
};

struct frame {
    uint32_t type;
    int32_t code;
    uint64_t numbers[2];
    uint64_t length; /* of the body that follows */
};

/* One end. stop is -1, or a descriptor that ends every wait with -ECANCELED once it is readable. */
struct stream {
    int socket, stop;
};

socklen_t stream_address(const struct control_address *address, struct sockaddr_un *out);

/* fd may be -1. */
int stream_send(struct stream stream, const struct frame *frame, const void *body, int fd);

/* *fd is -1 if none came. Both return -ECONNRESET when the other end has gone. */
int stream_receive(struct stream stream, struct frame *frame, int *fd);
int stream_receive_body(struct stream stream, void *body, size_t length);
