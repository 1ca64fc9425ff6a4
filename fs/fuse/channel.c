/*
 * A descriptor for the connection, with a libfuse session of its own.
 *
 * Workers that share one pass its locks and lists from CPU to CPU with every request, in the kernel
 * and in libfuse. A reply must leave by the descriptor that its request came from.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "fs/fuse/internal.h"
#include "fs/fuse/transport/optional.h"

/* Enough for every reply of a fixed size. */
#define GATHER_MAX 256

/*
 * Not ATOMIC_O_TRUNC, which needs OPEN; not AUTO_INVAL_DATA, which drops pages after every write;
 * and not the writeback cache, which reports ENOSPC late and cannot be rolled back.
 */
static void op_init(void *context, struct fuse_conn_info *connection)
{
    (void)context;
    request_current()->greeted = true;
    bridge_negotiate(connection, FUSE_CAP_ASYNC_READ | FUSE_CAP_DONT_MASK | FUSE_CAP_IOCTL_DIR |
                                     FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO |
                                     FUSE_CAP_ASYNC_DIO | FUSE_CAP_POSIX_ACL |
                                     FUSE_CAP_EXPORT_SUPPORT | FUSE_CAP_CACHE_SYMLINKS |
                                     FUSE_CAP_EXPLICIT_INVAL_DATA);
    connection->max_write = TRANSFER_MAX;
    connection->max_background = 64;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
    bridge_amend(context, parts, count);
    return channel_write(fd, parts, count);
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    (void)context;
    return read(fd, buffer, size);
}

int channel_open(struct channel *channel, struct session *session, int fd)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    struct fuse_lowlevel_ops ops = {.init = op_init};
    ops_add_names(&ops);
    ops_add_attributes(&ops);
    ops_add_data(&ops);

    char program[] = "rcufs";
    char debug[] = "-odebug";
    char allow_root[] = "-oallow_root";
    char *words[4] = {program};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, words);
    if (session->config.debug)
        words[arguments.argc++] = debug;
    if (session->config.allow_root)
        words[arguments.argc++] = allow_root;

    struct fuse_session *const fuse = fuse_session_new(&arguments, &ops, sizeof ops, session);
    fuse_opt_free_args(&arguments);
    /* Not fuse_session_mount("/dev/fd/N"), which opens /dev/null: that may be in the mount. */
    const int rc = fuse ? fuse_session_custom_io(fuse, &io, fd) : -ENOMEM;
    if (!rc)
        *channel = (struct channel){fd, fuse};
    else if (fuse)
        fuse_session_destroy(fuse);
    return rc;
}

void channel_close(struct channel *channel)
{
    if (channel->fuse)
        fuse_session_destroy(channel->fuse);
    channel->fuse = NULL;
}

int channel_clone_connection(const struct session *session)
{
    if (session->config.covers_dev)
        return -1;

    uint32_t original = (uint32_t)session->connection;
    const int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || !ioctl(fd, FUSE_DEV_IOC_CLONE, &original))
        return fd;
    close(fd);
    return -1;
}

const struct channel *channel_for_worker(struct session *session, unsigned index)
{
    struct channel *const channel = &session->channels[index];
    if (channel->fuse)
        return channel;

    /* Each takes a descriptor and a thread-specific key, which a host program may be short of. */
    const bool wanted = session->config.daemon && !session->config.debug;
    const int fd = wanted ? optional_descriptor(channel_clone_connection(session)) : -1;
    if (fd < 0)
        return &session->channels[0];
    if (channel_open(channel, session, fd)) {
        close(fd);
        return &session->channels[0];
    }

    /* libfuse serves nothing before an INIT. The kernel ignores a second reply to it. */
    struct greeting greeting = session->greeting;
    struct request replay = {.session = session, .channel = channel, .in = &greeting.header};
    request_attempt(&replay);
    if (replay.greeted)
        return channel;
    channel_close(channel);
    return &session->channels[0];
}

/* The kernel pins a page for each part, which costs more than copying a small reply together. */
ssize_t channel_write(int fd, const struct iovec *parts, int count)
{
    const struct fuse_out_header *const header = parts[0].iov_base;
    if (count == 1)
        return write(fd, header, parts[0].iov_len);
    if (header->len > GATHER_MAX)
        return writev(fd, parts, count);

    alignas(GATHER_MAX) char whole[GATHER_MAX];
    char *end = whole;
    for (int i = 0; i < count; i++)
        if (parts[i].iov_len)
            end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
    return write(fd, whole, header->len);
}
