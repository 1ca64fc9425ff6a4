#include "fs/fuse/channel.h"

#include <fcntl.h>
#include <stdalign.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/tsan.h"

/* Enough for every reply of a fixed size. */
#define GATHER_MAX 256

int channel_clone(int connection)
{
    uint32_t original = (uint32_t)connection;
    const int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || !ioctl(fd, FUSE_DEV_IOC_CLONE, &original))
        return fd;
    close(fd);
    return -1;
}

void channel_close(struct channel *channel)
{
    if (channel->fuse)
        fuse_session_destroy(channel->fuse);
    channel->fuse = NULL;
}

/* The kernel pins a page for each part, which costs more than copying a small reply together. */
ssize_t channel_write(int fd, const struct iovec *parts, int count)
{
    const struct fuse_out_header *const header = parts[0].iov_base;
    tsan_release(channel_write); /* The kernel orders a reply before the requests that follow it. */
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
