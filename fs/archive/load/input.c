#include "fs/archive/load/input.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/archive/codec.h"

enum {
    SNIFFED = 512,
    MAGIC_MAX = 6,
    USTAR_MAGIC_AT = 257,
    WINDOW_MAX = 129 << 20, /* beyond size=; the highest levels of xz and zstd stay within it */
};

struct input {
    int fd;
    int spool; /* a copy in memory of a pipe, or -1 */
    bool regular, ended;
    const char *diagnosis;
    enum compression compression;
    struct codec *codec; /* NULL between streams */
    uint64_t produced;   /* by that codec */
    uint64_t window_max;
    struct progress_meter *progress;
    struct flow flow;  /* its input side is what is unread of raw */
    const char *ready; /* the next bytes for input_read(), in raw or plain */
    size_t ready_left;
    uint64_t given; /* by input_read() so far */
    char raw[ARCHIVE_CHUNK], plain[ARCHIVE_CHUNK];
};

/* Appends to the unread bytes. */
static int refill(struct input *input)
{
    const size_t held = input->flow.in_left;
    if (!input->ended)
        input->flow.in = memmove(input->raw, input->flow.in, held);
    while (!input->ended) {
        const int rc = input->regular ? 0 : progress_await(input->progress, input->fd, POLLIN);
        if (rc)
            return rc;
        const ssize_t length = read(input->fd, input->raw + held, ARCHIVE_CHUNK - held);
        if (length >= 0) {
            input->ended = !length;
            input->flow.in_left += (size_t)length;
            return progress_step(input->progress, (uint64_t)length);
        }
        if (errno != EINTR && errno != EAGAIN)
            return -errno;
    }
    return 0;
}

static int gather(struct input *input, size_t least)
{
    int rc = 0;
    while (!rc && input->flow.in_left < least && !input->ended)
        rc = refill(input);
    return rc;
}

static const char *diagnose(const char *bytes)
{
#define UNREAD(format) "it is in " format " format, which rcufs does not read"
    static const char *const known[][2] = {
        {"\x5d\0\0", UNREAD("lzma")},
        {"LZIP", UNREAD("lzip")},
        {"\4\"M\30", UNREAD("lz4")},
        {"\2!L\30", UNREAD("lz4")},
        {"\211LZO", UNREAD("lzop")},
        {"\x1f\x9d", UNREAD("compress (.Z)")},
        {"7z\xbc\xaf", UNREAD("7z")},
        {"Rar!", UNREAD("rar")},
        {"PK\7\10", UNREAD("split zip")},
        {"PK\3\4", "the zip archive is truncated, or other bytes follow its end"},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!memcmp(bytes, known[i][0], i ? strlen(known[i][0]) : 3))
            return known[i][1];
    return "it is truncated, or not a tar or zip archive";
}

int input_new(int fd, uint64_t size, struct progress_meter *progress, struct input **out)
{
    struct stat attributes;
    if (fstat(fd, &attributes))
        return -errno;
    struct input *const input = calloc(1, sizeof *input);
    if (!input)
        return -ENOMEM;
    input->fd = fd;
    input->spool = -1;
    input->window_max = WINDOW_MAX + size;
    input->regular = S_ISREG(attributes.st_mode);
    input->progress = progress;
    progress->total = input->regular ? (uint64_t)attributes.st_size : 0;

    input->flow.in = input->raw;
    const int rc = gather(input, SNIFFED);
    if (rc) {
        free(input);
        return rc;
    }
    input->diagnosis = input->flow.in_left ? diagnose(input->raw) : "it is empty or truncated";
    /* A plain tar begins with a name, which may look like bzip2's magic. */
    input->compression = codec_detect(input->raw, input->flow.in_left);
    if (input->compression == COMPRESSION_BZIP2 && !memcmp(input->raw + USTAR_MAGIC_AT, "ustar", 5))
        input->compression = COMPRESSION_NONE;
    *out = input;
    return 0;
}

bool input_is_compressed(const struct input *input)
{
    return input->compression != COMPRESSION_NONE;
}

const char *input_diagnosis(const struct input *input)
{
    return input->diagnosis;
}

static ssize_t read_raw(struct input *input, const char **bytes)
{
    const int rc = input->flow.in_left ? 0 : refill(input);
    const size_t length = input->flow.in_left;
    *bytes = input->flow.in;
    input->flow.in += length;
    input->flow.in_left = 0;
    return rc ? rc : (ssize_t)length;
}

/* Parallel compressors write many streams, and bsdtar pads the last with zeros. */
static int start_stream(struct input *input)
{
    struct flow *const flow = &input->flow;
    for (size_t skipped = 0; skipped < PADDING_MAX; skipped++) {
        const int rc = gather(input, MAGIC_MAX);
        if (rc || !flow->in_left)
            return rc;
        if (*flow->in)
            return codec_detect(flow->in, flow->in_left) == input->compression
                       ? codec_new(input->compression, false, &input->codec)
                       : -EILSEQ;
        flow->in++;
        flow->in_left--;
    }
    return -EILSEQ;
}

static ssize_t read_chunk(struct input *input, const char **bytes)
{
    if (input->compression == COMPRESSION_NONE)
        return read_raw(input, bytes);

    struct flow *const flow = &input->flow;
    *bytes = flow->out = input->plain;
    flow->out_left = ARCHIVE_CHUNK;
    while (flow->out_left == ARCHIVE_CHUNK) {
        int rc = input->codec ? 0 : start_stream(input);
        if (rc || !input->codec)
            return rc;
        rc = flow->in_left ? progress_step(input->progress, 0) : refill(input);
        if (!rc)
            rc = codec_run(input->codec, flow, false);
        if (rc < 0)
            return rc;
        /* A window takes memory only as it fills, so a short stream may declare any size. */
        input->produced += ARCHIVE_CHUNK - flow->out_left;
        if (input->produced > input->window_max && codec_window(input->codec) > input->window_max)
            return -ENOBUFS;
        if (rc == CODEC_ENDED) {
            input->produced = 0;
            codec_free(input->codec);
            input->codec = NULL;
        } else if (input->ended && !flow->in_left && flow->out_left == ARCHIVE_CHUNK) {
            return -ENODATA;
        }
    }
    return (ssize_t)(ARCHIVE_CHUNK - flow->out_left);
}

ssize_t input_read(struct input *input, uint64_t most, const char **bytes)
{
    if (!input->ready_left) {
        const ssize_t length = read_chunk(input, &input->ready);
        if (length <= 0)
            return length;
        input->ready_left = (size_t)length;
    }
    const size_t length = (size_t)MIN(most, input->ready_left);
    *bytes = input->ready;
    input->ready += length;
    input->ready_left -= length;
    input->given += length;
    return (ssize_t)length;
}

int input_append(struct input *input, uint64_t size, struct array *to)
{
    while (size) {
        const char *bytes;
        const ssize_t length = input_read(input, size, &bytes);
        if (length <= 0)
            return length ? (int)length : -ENODATA;
        if (to && array_append(to, bytes, (size_t)length))
            return -ENOMEM;
        size -= (size_t)length;
    }
    return 0;
}

int input_drain(struct input *input)
{
    const int rc = input_append(input, input_is_compressed(input) ? UINT64_MAX : PADDING_MAX, NULL);
    const bool cut = rc == -ENODATA && input->codec;
    return (rc == -ENODATA && !cut) || rc == -EILSEQ ? 0 : rc;
}

int input_seekable(struct input *input, uint64_t limit)
{
    if (input_is_compressed(input) || input->given > SNIFFED)
        return -ENOEXEC;
    if (input->regular)
        return input->fd;
    if ((input->spool = memfd_create("rcufs-zip", MFD_CLOEXEC)) < 0)
        return -errno;
    input->flow.in_left += (size_t)(input->flow.in - input->raw);
    input->flow.in = input->raw;
    for (uint64_t total = 0; total <= limit;) {
        const char *bytes;
        ssize_t length = read_raw(input, &bytes);
        if (length <= 0)
            return length ? (int)length : input->spool;
        total += (uint64_t)length;
        for (ssize_t written; length; bytes += written, length -= written)
            if ((written = write(input->spool, bytes, (size_t)length)) < 0)
                return -errno;
    }
    return -EFBIG;
}

void input_free(struct input *input)
{
    fd_close(&input->spool);
    codec_free(input->codec);
    free(input);
}
