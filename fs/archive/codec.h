/* The compression libraries behind one interface. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum compression {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_XZ,
    COMPRESSION_ZSTD,
    COMPRESSION_BZIP2,
    COMPRESSION_DEFLATE, /* these two are only decoded, for zip members */
    COMPRESSION_LZMA,
};

struct codec;

/* codec_run() advances both sides. Neither is longer than UINT_MAX. */
struct flow {
    const char *in;
    size_t in_left;
    char *out;
    size_t out_left;
};

#define CODEC_ENDED 1

/* What a stream that begins with these bytes is compressed with. */
enum compression codec_detect(const char *bytes, size_t length);

/* Handles one stream. compression is not COMPRESSION_NONE. */
int codec_new(enum compression compression, bool encode, struct codec **out);

/*
 * finish tells an encoder that no input follows this.
 * Returns CODEC_ENDED at the stream's end, 0 before it, -ENOMEM, or -EBADMSG for damaged input.
 */
int codec_run(struct codec *codec, struct flow *flow, bool finish);

/* The most memory that an xz or zstd decoder may use for its stream. The others give 0. */
uint64_t codec_window(const struct codec *codec);

/* codec may be NULL. */
void codec_free(struct codec *codec);
