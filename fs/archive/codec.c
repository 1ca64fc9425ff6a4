#include "fs/archive/codec.h"

#define ZLIB_CONST
#include <bzlib.h>
#include <errno.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    GZIP_WINDOW = MAX_WBITS + 16, /* 16 asks zlib for gzip's header and trailer */
    GZIP_MEMORY_LEVEL = 8,
    XZ_PRESET = 2, /* takes 17 MiB of the daemon's memory; xz's default would take 94 */
    BZIP2_LEVEL = 9,
};

struct codec {
    enum compression compression;
    bool encode;
    union {
        z_stream gzip;
        lzma_stream xz;
        bz_stream bzip2;
        ZSTD_CCtx *zstd_encoder;
        ZSTD_DCtx *zstd_decoder;
    };
};

enum compression codec_detect(const char *bytes, size_t length)
{
    static const struct {
        const char *magic;
        enum compression compression;
    } known[] = {
        {"\x1f\x8b\x08", COMPRESSION_GZIP},
        {"\3757zXZ", COMPRESSION_XZ},
        {"\x28\xb5\x2f\xfd", COMPRESSION_ZSTD},
        {"BZh", COMPRESSION_BZIP2},
    };
    if (length >= 4 && (*bytes & 0xf0) == 0x50 && !memcmp(bytes + 1, "\x2a\x4d\x18", 3))
        return COMPRESSION_ZSTD; /* a skippable frame, as pzstd begins with */
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        const size_t width = strlen(known[i].magic);
        if (length >= width && !memcmp(bytes, known[i].magic, width))
            return known[i].compression;
    }
    return COMPRESSION_NONE;
}

static bool start_zstd(struct codec *codec)
{
    if (codec->encode) {
        codec->zstd_encoder = ZSTD_createCCtx();
        if (codec->zstd_encoder)
            (void)ZSTD_CCtx_setParameter(codec->zstd_encoder, ZSTD_c_checksumFlag, 1);
        return codec->zstd_encoder;
    }
    codec->zstd_decoder = ZSTD_createDCtx();
    if (codec->zstd_decoder) /* for archives made with --long */
        (void)ZSTD_DCtx_setParameter(codec->zstd_decoder, ZSTD_d_windowLogMax,
                                     ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
    return codec->zstd_decoder;
}

static bool start(struct codec *codec)
{
    switch (codec->compression) {
    case COMPRESSION_GZIP:
        return (codec->encode ? deflateInit2(&codec->gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                                             GZIP_WINDOW, GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY)
                              : inflateInit2(&codec->gzip, GZIP_WINDOW)) == Z_OK;
    case COMPRESSION_DEFLATE:
        return inflateInit2(&codec->gzip, -MAX_WBITS) == Z_OK;
    case COMPRESSION_LZMA:
        return lzma_alone_decoder(&codec->xz, UINT64_MAX) == LZMA_OK;
    case COMPRESSION_XZ:
        return (codec->encode ? lzma_easy_encoder(&codec->xz, XZ_PRESET, LZMA_CHECK_CRC64)
                              : lzma_stream_decoder(&codec->xz, UINT64_MAX, 0)) == LZMA_OK;
    case COMPRESSION_BZIP2:
        return (codec->encode ? BZ2_bzCompressInit(&codec->bzip2, BZIP2_LEVEL, 0, 0)
                              : BZ2_bzDecompressInit(&codec->bzip2, 0, 0)) == BZ_OK;
    default:
        return start_zstd(codec);
    }
}

int codec_new(enum compression compression, bool encode, struct codec **out)
{
    struct codec *const codec = calloc(1, sizeof *codec);
    if (!codec)
        return -ENOMEM;
    codec->compression = compression;
    codec->encode = encode;
    if (!start(codec)) {
        free(codec);
        return -ENOMEM;
    }
    *out = codec;
    return 0;
}

static void advance(struct flow *flow, size_t in_left, size_t out_left)
{
    flow->in += flow->in_left - in_left;
    flow->in_left = in_left;
    flow->out += flow->out_left - out_left;
    flow->out_left = out_left;
}

static int run_gzip(struct codec *codec, struct flow *flow, bool finish)
{
    z_stream *const stream = &codec->gzip;
    stream->next_in = (const Bytef *)flow->in;
    stream->avail_in = (uInt)flow->in_left;
    stream->next_out = (Bytef *)flow->out;
    stream->avail_out = (uInt)flow->out_left;
    const int rc = codec->encode ? deflate(stream, finish ? Z_FINISH : Z_NO_FLUSH)
                                 : inflate(stream, Z_NO_FLUSH);
    advance(flow, stream->avail_in, stream->avail_out);
    if (rc == Z_OK || rc == Z_BUF_ERROR)
        return 0;
    if (rc == Z_STREAM_END)
        return CODEC_ENDED;
    return rc == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
}

static int run_xz(struct codec *codec, struct flow *flow, bool finish)
{
    lzma_stream *const stream = &codec->xz;
    stream->next_in = (const uint8_t *)flow->in;
    stream->avail_in = flow->in_left;
    stream->next_out = (uint8_t *)flow->out;
    stream->avail_out = flow->out_left;
    const lzma_ret rc = lzma_code(stream, finish ? LZMA_FINISH : LZMA_RUN);
    advance(flow, stream->avail_in, stream->avail_out);
    if (rc == LZMA_OK || rc == LZMA_BUF_ERROR)
        return 0;
    if (rc == LZMA_STREAM_END)
        return CODEC_ENDED;
    return rc == LZMA_MEM_ERROR ? -ENOMEM : -EBADMSG;
}

static int run_bzip2(struct codec *codec, struct flow *flow, bool finish)
{
    bz_stream *const stream = &codec->bzip2;
    stream->next_in = (char *)flow->in;
    stream->avail_in = (unsigned)flow->in_left;
    stream->next_out = flow->out;
    stream->avail_out = (unsigned)flow->out_left;
    const int rc = codec->encode ? BZ2_bzCompress(stream, finish ? BZ_FINISH : BZ_RUN)
                                 : BZ2_bzDecompress(stream);
    advance(flow, stream->avail_in, stream->avail_out);
    if (rc == BZ_STREAM_END)
        return CODEC_ENDED;
    if (rc >= BZ_OK)
        return 0;
    return rc == BZ_MEM_ERROR ? -ENOMEM : -EBADMSG;
}

static int run_zstd(struct codec *codec, struct flow *flow, bool finish)
{
    ZSTD_inBuffer in = {flow->in, flow->in_left, 0};
    ZSTD_outBuffer out = {flow->out, flow->out_left, 0};
    const size_t left = codec->encode ? ZSTD_compressStream2(codec->zstd_encoder, &out, &in,
                                                             finish ? ZSTD_e_end : ZSTD_e_continue)
                                      : ZSTD_decompressStream(codec->zstd_decoder, &out, &in);
    advance(flow, in.size - in.pos, out.size - out.pos);
    if (ZSTD_isError(left))
        return ZSTD_getErrorCode(left) == ZSTD_error_memory_allocation ? -ENOMEM : -EBADMSG;
    return !left && (finish || !codec->encode) ? CODEC_ENDED : 0;
}

int codec_run(struct codec *codec, struct flow *flow, bool finish)
{
    switch (codec->compression) {
    case COMPRESSION_DEFLATE:
    case COMPRESSION_GZIP:
        return run_gzip(codec, flow, finish);
    case COMPRESSION_LZMA:
    case COMPRESSION_XZ:
        return run_xz(codec, flow, finish);
    case COMPRESSION_BZIP2:
        return run_bzip2(codec, flow, finish);
    default:
        return run_zstd(codec, flow, finish);
    }
}

uint64_t codec_window(const struct codec *codec)
{
    if (codec->compression == COMPRESSION_XZ)
        return lzma_memusage(&codec->xz);
    return codec->compression == COMPRESSION_ZSTD ? ZSTD_sizeof_DCtx(codec->zstd_decoder) : 0;
}

void codec_free(struct codec *codec)
{
    if (!codec)
        return;
    switch (codec->compression) {
    case COMPRESSION_DEFLATE:
    case COMPRESSION_GZIP:
        (void)(codec->encode ? deflateEnd(&codec->gzip) : inflateEnd(&codec->gzip));
        break;
    case COMPRESSION_LZMA:
    case COMPRESSION_XZ:
        lzma_end(&codec->xz);
        break;
    case COMPRESSION_BZIP2:
        (void)(codec->encode ? BZ2_bzCompressEnd(&codec->bzip2)
                             : BZ2_bzDecompressEnd(&codec->bzip2));
        break;
    default:
        (void)(codec->encode ? ZSTD_freeCCtx(codec->zstd_encoder)
                             : ZSTD_freeDCtx(codec->zstd_decoder));
    }
    free(codec);
}
