/*
 * The control channel's wire format: two ioctls, on any directory or regular file of the mount.
 * Both ends are on one machine, so numbers are in its byte order.
 *
 * CONTROL_HELLO says who serves the mount. CONTROL_EXCHANGE carries one packet each way. The client
 * sends a command and gets the number of its call, and then polls until PACKET_RESULT comes. No
 * ioctl waits for more than a tenth of a second, so a client can always be killed.
 *
 * The kernel vouches for the client's ids and for the inode that its descriptor names. It checks
 * the rest when the client makes ordinary system calls: see PACKET_CHECK_WRITABLE,
 * PACKET_PROBE and PACKET_GRAFT.
 *
 * The daemon cannot see whether the client's mount is read-only. So it asks for a write check: the
 * client calls fchown(descriptor, -1, -1), which changes nothing and which a read-only mount
 * refuses. The check has passed if the daemon gets the SETATTR that this call sends.
 */
#pragma once

#include <assert.h>
#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "fs/core/fs.h"

#define CONTROL_MAGIC UINT32_C(0x72637566)
#define CONTROL_VERSION 3 /* must differ from the last release's if any layout here does */
#define CONTROL_IOCTL_TYPE 'R'
#define CONTROL_REQUEST_TYPES 64

/* Its size and its first two fields are the same in every version. */
struct control_hello {
    uint32_t magic, version;
    uint16_t is_daemon;     /* the process exits with the mount */
    uint16_t is_root;       /* the descriptor names the filesystem's root */
    uint32_t pid;           /* the daemon's, in its own PID namespace */
    uint32_t caller;        /* the client's, in the PID namespace that made the mount */
    uint32_t gid;           /* that of the descriptor's inode, as the daemon sees it */
    uint32_t pid_namespace; /* the daemon's, as host_pid_namespace() names it; 0 if unknown */
    uint32_t unused[9];
};

#define CONTROL_HELLO _IOR(CONTROL_IOCTL_TYPE, 0xc5, struct control_hello)

/*
 * A command's bytes are a name and its NUL, then its body. It acts on the descriptor's inode or, if
 * the name is not empty, on that directory's entry. Where the body is a name it has its NUL too.
 */
enum packet_type {
    COMMAND_NONE,
#define COMMAND(name, run, needs) COMMAND_##name,
#include "fs/control/commands/table.def"
#undef COMMAND

    /* From the client. */
    PACKET_POLL = 100,
    PACKET_INPUT,
    PACKET_DONE, /* the client has done what the daemon asked; code is its result */
    PACKET_CANCEL,

    /* From the daemon. */
    PACKET_NONE = 200, /* nothing yet; what was sent has been taken */
    PACKET_AGAIN,      /* there was no room for what was sent */
    PACKET_CLOSED,     /* the call takes no more input; its result says why */
    PACKET_OUTPUT,
    PACKET_PROGRESS, /* numbers: done, total */
    PACKET_LIST,     /* part of a list, for the next two */
    PACKET_BARRIER,  /* wait for the system calls in each directory of this path_list */
    PACKET_GRAFT,    /* make each of these entries, given as a d_type byte, a name and a NUL */
    PACKET_CHECK_WRITABLE, /* make the write check; with numbers[0], only call fstatvfs */
    PACKET_RESULT, /* code; the bytes are its cause or, with numbers[0], the path at fault */
    PACKET_FLUSH,  /* call syncfs(descriptor) */
    PACKET_PROBE,  /* try to make this entry, given as for a graft; it fails with PROBE_SEEN */
    PACKET_FEED,   /* send the input */
};

#define PROBE_SEEN ECANCELED

/*
 * A command's code, if the client is in the daemon's PID namespace and control_hello.caller is its
 * number there. It matters on an inherited descriptor, and only from the mount's owner or root.
 */
#define COMMAND_PID_CONFIRMED 1

/* An ioctl's number holds its size: in 14 bits on most machines, and in 13 on PowerPC and MIPS. */
#define PACKET_BYTES ((1 << _IOC_SIZEBITS) - 64)

struct packet {
    uint64_t call;
    uint32_t type;
    int32_t code;
    uint64_t numbers[2];
    uint32_t device; /* of a command: the client's st_dev */
    uint32_t length;
    char bytes[PACKET_BYTES];
};

#define CONTROL_EXCHANGE _IOWR(CONTROL_IOCTL_TYPE, 0xc6, struct packet)

static_assert(sizeof(struct packet) < 1 << _IOC_SIZEBITS, "an ioctl's number holds the size");

static inline size_t packet_size(const struct packet *packet)
{
    return offsetof(struct packet, bytes) + packet->length;
}

/* Where a clone or a load is to go. graft.h explains how it gets there. */
struct control_destination {
    uint64_t ino;
    uint32_t inherits_group, gid; /* the directory is set-group-id, with this group */
    char name[256];               /* empty for the entries of the source itself */
    char source[1024];            /* of a load, for messages; or a snapshot's name */
};

#define CONTROL_WRITEBACK_ADVICE "most requests were small writes; -o writeback would speed them up"

enum {
    APPLY_DRY_RUN = 1 << 0,
    APPLY_FORCE = 1 << 1,
    APPLY_IF_PRESENT = 1 << 2, /* a path that neither tree has is no error */
};

struct control_stats {
    struct fs_usage usage;
    uint64_t snapshot_space;
    uint64_t memory, peak_memory; /* the daemon's resident bytes */
    uint64_t threads;
    uint64_t writeback_would_help; /* 1 if most requests were small writes, and it is allowed */
    uint64_t pid;                  /* as the daemon sees it */
    struct {
        uint64_t count, nanoseconds;
    } requests[CONTROL_REQUEST_TYPES]; /* by FUSE opcode */
};
