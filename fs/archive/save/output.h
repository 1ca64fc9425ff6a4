/* Bytes on their way to a descriptor, buffered and perhaps compressed. */
#pragma once

#include "fs/archive/codec.h"
#include "fs/archive/progress.h"
#include "fs/archive/sink.h"

/* The caller sets the first four, zeroes the rest, and ends with codec_free(). */
struct output {
    int fd;
    const struct sink *sink; /* takes the place of fd, unless it is NULL */
    struct progress_meter *progress;
    struct codec *codec; /* an encoder, or NULL without compression */
    int failure;
    uint64_t position; /* before compression */
    size_t held;
    char plain[ARCHIVE_CHUNK], packed[ARCHIVE_CHUNK];
};

/* Writes all the bytes, even if fd does not block. */
int output_emit(int fd, const char *bytes, size_t length, struct progress_meter *progress);

/* Once a call has failed, the rest do nothing and return the same error. */
int output_write(struct output *output, const void *bytes, size_t length);

/* Adds zeros up to the next multiple of unit bytes. */
int output_pad(struct output *output, size_t unit);

/* Writes everything that is held back, and the compressor's trailer. */
int output_finish(struct output *output);
