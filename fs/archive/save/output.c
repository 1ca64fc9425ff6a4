#include "fs/archive/save/output.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

int output_emit(int fd, const char *bytes, size_t length, struct progress_meter *progress)
{
    int rc = 0;
    while (length && !rc) {
        const ssize_t written = write(fd, bytes, length);
        if (written >= 0) {
            bytes += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN) {
            rc = progress_await(progress, fd, POLLOUT);
        } else if (errno != EINTR) {
            rc = -errno;
        }
    }
    return rc;
}

static int emit(struct output *output, const char *bytes, size_t length)
{
    return output->sink ? output->sink->write(output->sink->context, bytes, length)
                        : output_emit(output->fd, bytes, length, output->progress);
}

static int flush(struct output *output, bool finish)
{
    struct flow flow = {.in = output->plain, .in_left = output->held};
    output->held = 0;
    if (!output->codec)
        return emit(output, flow.in, flow.in_left);

    while (flow.in_left || finish) {
        flow.out = output->packed;
        flow.out_left = ARCHIVE_CHUNK;
        const int state = codec_run(output->codec, &flow, finish);
        const int rc =
            state < 0 ? state : emit(output, output->packed, ARCHIVE_CHUNK - flow.out_left);
        if (rc || state == CODEC_ENDED)
            return rc;
    }
    return 0;
}

int output_write(struct output *output, const void *bytes, size_t length)
{
    const char *next = bytes;
    while (length && !output->failure) {
        const size_t part = MIN(length, ARCHIVE_CHUNK - output->held);
        memcpy(output->plain + output->held, next, part);
        output->held += part;
        output->position += part;
        next += part;
        length -= part;
        if (output->held == ARCHIVE_CHUNK)
            output->failure = flush(output, false);
    }
    return output->failure;
}

int output_pad(struct output *output, size_t unit)
{
    static const char zeros[512];
    while (output->position % unit && !output->failure)
        (void)output_write(output, zeros, MIN(sizeof zeros, unit - output->position % unit));
    return output->failure;
}

int output_finish(struct output *output)
{
    if (!output->failure)
        output->failure = flush(output, true);
    return output->failure;
}
