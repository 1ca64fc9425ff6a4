#include "fs/archive/load/zipfeed.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    CHUNK = 64 * 1024,
};

int zipfeed_open(struct zipfeed *feed, int fd, uint64_t end)
{
    *feed = (struct zipfeed){.fd = fd, .end = end, .allowance = UINT64_MAX, .bytes = malloc(CHUNK)};
    return feed->bytes ? 0 : -ENOMEM;
}

ssize_t zipfeed_read(struct zipfeed *feed, const char **bytes)
{
    *bytes = feed->bytes;
    if (feed->position >= feed->end)
        return 0;
    if (!feed->allowance)
        return -EMSGSIZE;
    const ssize_t length =
        pread(feed->fd, feed->bytes, (size_t)MIN(feed->end - feed->position, CHUNK),
              (off_t)feed->position);
    if (length < 0)
        return -errno;
    feed->position += (uint64_t)length;
    feed->allowance -= MIN(feed->allowance, (uint64_t)length);
    return length;
}

int64_t zipfeed_seek(struct zipfeed *feed, int64_t offset, int whence)
{
    const uint64_t from = whence == SEEK_END ? feed->end : whence == SEEK_CUR ? feed->position : 0;
    const uint64_t position = from + (uint64_t)offset;
    if (position > INT64_MAX)
        return -EINVAL;
    feed->position = position;
    return (int64_t)position;
}

void zipfeed_free(struct zipfeed *feed)
{
    free(feed->bytes);
}
