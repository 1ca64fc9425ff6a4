#include "fs/archive/input.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/archive/codec.h"
#include "fs/archive/output.h"

enum {
    CHUNK = 128 * 1024,
    SNIFFED = 512,
    USTAR_MAGIC_AT = 257,
    PADDING_MAX = 64 << 20,
};

struct input {
    int fd;
    int spool; /* or -1 */
    bool regular, zip, ended;
    enum compression compression;
    struct codec *codec; /* NULL between streams */
    struct pace *pace;
    struct flow flow; /* its input side is what is unread of raw */
    char raw[CHUNK], plain[CHUNK];
};

/* Appends to the unread bytes, which start at raw if there are any. */
static int refill(struct input *input)
{
    const size_t held = input->flow.in_left;
    input->flow.in = input->raw;
    while (!input->ended) {
        const int rc = input->regular ? 0 : pace_await(input->pace, input->fd, POLLIN);
        if (rc)
            return rc;
        const ssize_t length = read(input->fd, input->raw + held, CHUNK - held);
        if (length >= 0) {
            input->ended = !length;
            input->flow.in_left += (size_t)length;
            return pace_step(input->pace, (uint64_t)length);
        }
        if (errno != EINTR && errno != EAGAIN)
            return -errno;
    }
    return 0;
}

int input_new(int fd, struct pace *pace, struct input **out)
{
    struct stat attributes;
    if (fstat(fd, &attributes))
        return -errno;
    struct input *const input = calloc(1, sizeof *input);
    if (!input)
        return -ENOMEM;
    input->fd = fd;
    input->spool = -1;
    input->regular = S_ISREG(attributes.st_mode);
    input->pace = pace;
    pace->total = input->regular ? (uint64_t)attributes.st_size : 0;

    while (input->flow.in_left < SNIFFED && !input->ended) {
        const int rc = refill(input);
        if (rc) {
            free(input);
            return rc;
        }
    }
    input->zip = !memcmp(input->raw, "PK\3\4", 4) || !memcmp(input->raw, "PK\5\6", 4);
    /* A plain tar begins with a name, which may look like bzip2's magic. */
    input->compression = codec_detect(input->raw, input->flow.in_left);
    if (input->compression == COMPRESSION_BZIP2 && !memcmp(input->raw + USTAR_MAGIC_AT, "ustar", 5))
        input->compression = COMPRESSION_NONE;
    *out = input;
    return 0;
}

bool input_is_zip(const struct input *input)
{
    return input->zip;
}

static ssize_t read_raw(struct input *input, const char **bytes)
{
    const int rc = input->flow.in_left ? 0 : refill(input);
    const size_t length = input->flow.in_left;
    *bytes = input->flow.in;
    input->flow.in_left = 0;
    return rc ? rc : (ssize_t)length;
}

/* Parallel compressors write many streams, and bsdtar pads the last with zeros. */
static int start_stream(struct input *input)
{
    struct flow *const flow = &input->flow;
    for (size_t skipped = 0; skipped < PADDING_MAX; skipped++) {
        const int rc = flow->in_left ? 0 : refill(input);
        if (rc || !flow->in_left)
            return rc;
        if (*flow->in)
            return codec_new(input->compression, false, &input->codec);
        flow->in++;
        flow->in_left--;
    }
    return -EBADMSG;
}

ssize_t input_read(struct input *input, const char **bytes)
{
    if (input->compression == COMPRESSION_NONE)
        return read_raw(input, bytes);

    struct flow *const flow = &input->flow;
    *bytes = flow->out = input->plain;
    flow->out_left = CHUNK;
    while (flow->out_left == CHUNK) {
        int rc = input->codec ? 0 : start_stream(input);
        if (rc || !input->codec)
            return rc;
        rc = flow->in_left ? pace_step(input->pace, 0) : refill(input);
        if (!rc)
            rc = codec_run(input->codec, flow, false);
        if (rc < 0)
            return rc;
        if (rc == CODEC_ENDED) {
            codec_free(input->codec);
            input->codec = NULL;
        } else if (input->ended && !flow->in_left && flow->out_left == CHUNK) {
            return -ENODATA;
        }
    }
    return (ssize_t)(CHUNK - flow->out_left);
}

static int fill_spool(struct input *input, struct output *output, uint64_t limit)
{
    for (uint64_t total = 0; total <= limit;) {
        const char *bytes;
        const ssize_t length = read_raw(input, &bytes);
        if (length <= 0)
            return length ? (int)length : output_finish(output);
        const int rc = output_write(output, bytes, (size_t)length);
        if (rc)
            return rc;
        total += (uint64_t)length;
    }
    return -EFBIG;
}

int input_seekable(struct input *input, uint64_t limit)
{
    int fd = input->fd;
    if (!input->regular) {
        fd = input->spool = memfd_create("rcufs-zip", MFD_CLOEXEC);
        if (fd < 0)
            return -errno;
        struct output *output = NULL;
        int rc = output_new(fd, COMPRESSION_NONE, input->pace, &output);
        if (!rc)
            rc = fill_spool(input, output, limit);
        output_free(output);
        if (rc)
            return rc;
    }
    return lseek(fd, 0, SEEK_SET) ? -errno : fd;
}

void input_free(struct input *input)
{
    if (!input)
        return;
    if (input->spool >= 0)
        (void)close(input->spool);
    codec_free(input->codec);
    free(input);
}
