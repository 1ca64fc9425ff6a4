#include "fs/archive/load/zip.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <zlib.h>

#include "base/host/host.h"
#include "base/text.h"
#include "fs/archive/codec.h"
#include "fs/archive/load/ppmd.h"

enum {
    LOCAL = 30, /* the length of a member's local header, without its name and extra fields */
    FLAG_ENCRYPTED = 1,
    FLAG_LZMA_MARKS_END = 2,
    HOST_DOS = 0,
    HOST_UNIX = 3,
    DOS_READ_ONLY = 0x01,
    DOS_DIRECTORY = 0x10,
    FIELD_TIMES = 0x5455,
    FIELD_OLD_UNIX = 0x5855,
    FIELD_UNICODE_PATH = 0x7075,
    FIELD_SHORT_OWNER = 0x7855,
    FIELD_OWNER = 0x7875,
    METHOD_DEFLATE64 = 9,
};

struct zip {
    struct reader *reader;
    struct zip_directory directory;
    struct ppmd ppmd;
    mode_t umask;

    /* The current member. */
    const struct zip_entry *entry;
    struct member member;
    struct array path, target;
    unsigned flags;
    uint64_t position, left; /* of its unread compressed data */
    uint64_t done;           /* the bytes of data so far */
    uint32_t crc;            /* their checksum */
    char plain[ARCHIVE_CHUNK];
};

static int find_path(struct zip *zip, const char *name)
{
    const struct zip_entry *const entry = zip->entry;
    /* This field has a version, the checksum of the name that it replaces, and the new name. */
    const char *field;
    const int size =
        zip_find_field(name + entry->name_length, entry->extra_length, FIELD_UNICODE_PATH, &field);
    const bool renamed =
        size > 5 && zip_number(field + 1, 4) == crc32_z(0, (const Bytef *)name, entry->name_length);
    array_cut(&zip->path, 0);
    if (array_append(&zip->path, renamed ? field + 5 : name,
                     renamed ? (size_t)size - 5 : entry->name_length))
        return -ENOMEM;
    if (entry->host == HOST_DOS && !strchr(zip->path.bytes, '/'))
        for (char *next = zip->path.bytes; (next = strchr(next, '\\')) != NULL;)
            *next = '/';
    return 0;
}

static mode_t find_mode(const struct zip *zip)
{
    const struct zip_entry *const entry = zip->entry;
    const bool slash = zip->path.count && zip->path.bytes[zip->path.count - 1] == '/';
    const mode_t stated = entry->host == HOST_UNIX ? entry->attributes >> 16 : 0;
    if (!stated) {
        const bool dir = slash || (entry->host == HOST_DOS && entry->attributes & DOS_DIRECTORY);
        const mode_t writable = entry->attributes & DOS_READ_ONLY ? 0 : 0222;
        return ((dir ? S_IFDIR | 0555 : S_IFREG | 0444) | writable) & ~zip->umask;
    }
    if (slash && !S_ISDIR(stated))
        return S_IFDIR | (stated & ALLPERMS) | 0111;
    /* `zip -` gives a member the type of its standard input, which is often a FIFO. */
    return S_ISFIFO(stated) || !(stated & S_IFMT) ? S_IFREG | (stated & ALLPERMS) : stated;
}

static struct member_time unix_time(const char *bytes)
{
    return (struct member_time){(int64_t)zip_number(bytes, 4), 0};
}

/* MS-DOS packs the local time into 32 bits, to the nearest two seconds. */
static struct member_time dos_time(int64_t bits)
{
    struct tm parts = {.tm_year = (int)(bits >> 25) + 80,
                       .tm_mon = (int)(bits >> 21 & 15) - 1,
                       .tm_mday = (int)(bits >> 16 & 31),
                       .tm_hour = (int)(bits >> 11 & 31),
                       .tm_min = (int)(bits >> 5 & 63),
                       .tm_sec = (int)(bits & 31) * 2,
                       .tm_isdst = -1};
    return (struct member_time){mktime(&parts), 0};
}

/* Takes times and owners from Info-ZIP's extra fields. The newer kinds come last, and so win. */
static int apply_fields(struct member *member, const char *extra, size_t length)
{
    const char *field;
    int size = zip_find_field(extra, length, FIELD_OLD_UNIX, &field);
    if (size < 0)
        return size;
    if (size >= 8) {
        member->atime = unix_time(field);
        member->mtime = unix_time(field + 4);
        field += 8;
    }
    if (size >= 12 || zip_find_field(extra, length, FIELD_SHORT_OWNER, &field) >= 4) {
        member->uid = (int64_t)zip_number(field, 2);
        member->gid = (int64_t)zip_number(field + 2, 2);
    }

    /* A byte of flags says which times follow. */
    size = zip_find_field(extra, length, FIELD_TIMES, &field);
    if (size >= 5 && *field & 1)
        member->mtime = unix_time(field + 1);
    if (size >= 5 && *field & 2 && size >= (*field & 1 ? 9 : 5))
        member->atime = unix_time(field + (*field & 1 ? 5 : 1));

    /* A version, and then each id after its width. */
    size = zip_find_field(extra, length, FIELD_OWNER, &field);
    int64_t *const ids[] = {&member->uid, &member->gid};
    for (int i = 0, at = 1, width; i < 2 && at < size && *field == 1; i++, at += 1 + width)
        if ((width = (unsigned char)field[at]) < size - at)
            *ids[i] = (int64_t)zip_number(field + at + 1, (size_t)width);
    return 0;
}

/* A local header may leave a number at 0, or to its zip64 field. Otherwise it must agree. */
static bool agrees(const char *field, uint64_t central)
{
    const uint64_t local = zip_number(field, 4);
    return !local || local == UINT32_MAX || local == central;
}

static int read_local_header(struct zip *zip)
{
    const struct zip_entry *const entry = zip->entry;
    const char *bytes;
    int rc = zip_view(&zip->directory, entry->offset, LOCAL, &bytes);
    if (rc)
        return rc;
    if (memcmp(bytes, "PK\3\4", 4) != 0 || !agrees(bytes + 14, entry->crc) ||
        !agrees(bytes + 18, entry->stored) || !agrees(bytes + 22, entry->size))
        return -EBADMSG;
    zip->flags = (unsigned)zip_number(bytes + 6, 2);
    const int64_t time = (int64_t)zip_number(bytes + 10, 4);
    const uint64_t extra_at = entry->offset + LOCAL + zip_number(bytes + 26, 2);
    const size_t extra_length = (size_t)zip_number(bytes + 28, 2);
    zip->position = extra_at + extra_length;
    zip->left = entry->stored;

    struct member *const member = &zip->member;
    member->mtime.nanoseconds = UTIME_OMIT;
    if ((rc = zip_view(&zip->directory, extra_at, extra_length, &bytes)) ||
        (rc = apply_fields(member, bytes, extra_length)))
        return rc;
    if (member->mtime.nanoseconds)
        member->mtime = dos_time(time);
    if (member->atime.nanoseconds)
        member->atime = member->mtime;
    return 0;
}

/* Points flow at the next at most size bytes of the member's compressed data. */
static int refill(struct zip *zip, struct flow *flow, size_t size)
{
    flow->in_left = (size_t)MIN(zip->left, size);
    const int rc = zip_view(&zip->directory, zip->position, flow->in_left, &flow->in);
    zip->reader->progress.done = zip->position += flow->in_left;
    zip->left -= flow->in_left;
    return rc;
}

/* Takes the next bytes of the member's data, which for a symlink is its target. */
static int deliver(struct zip *zip, const char *bytes, size_t length)
{
    const uint64_t offset = zip->done;
    zip->done += length;
    zip->crc = (uint32_t)crc32_z(zip->crc, (const Bytef *)bytes, length);
    if (S_ISLNK(zip->member.mode))
        return zip->done > PATH_MAX ? -ENAMETOOLONG : array_append(&zip->target, bytes, length);
    /* A decompressor may keep all of its output, so even a member that shares must fit size=. */
    if (MAX(zip->done, zip->entry->size) > zip->reader->limits.size)
        return -ENOSPC;
    const int rc = length ? reader_data(zip->reader, bytes, length, offset) : 0;
    return rc ? rc : progress_step(&zip->reader->progress, 0);
}

/* Some programs write sizes of over 4 GiB without zip64, so only their low 32 bits count. */
static bool is_complete(const struct zip *zip)
{
    return (uint32_t)zip->done == (uint32_t)zip->entry->size;
}

/* zip puts 4 bytes before LZMA's 5 of properties, and liblzma wants the data's size after them. */
static int convert_lzma_header(struct zip *zip, struct flow *flow, char header[13])
{
    const int rc = zip->left < 9 ? -EBADMSG : refill(zip, flow, 9);
    if (rc)
        return rc;
    memcpy(header, flow->in + 4, 5);
    const uint64_t size = zip->flags & FLAG_LZMA_MARKS_END ? UINT64_MAX : zip->entry->size;
    for (unsigned i = 0; i < 8; i++)
        header[5 + i] = (char)(size >> 8 * i);
    *flow = (struct flow){.in = header, .in_left = 13};
    return 0;
}

static int decompress(struct zip *zip, enum compression compression)
{
    struct codec *codec = NULL;
    struct flow flow = {0};
    char header[13];
    int rc = compression == COMPRESSION_LZMA ? convert_lzma_header(zip, &flow, header) : 0;
    if (!rc)
        rc = codec_new(compression, false, &codec);
    for (bool moved = true; !rc && moved;) {
        if (!flow.in_left && (rc = refill(zip, &flow, ARCHIVE_CHUNK)))
            break;
        const size_t offered = flow.in_left;
        flow.out = zip->plain;
        flow.out_left = sizeof zip->plain;
        const int status = codec_run(codec, &flow, false);
        const size_t length = sizeof zip->plain - flow.out_left;
        rc = status < 0 ? status : deliver(zip, zip->plain, length);
        moved = (length || flow.in_left < offered) && !(status == CODEC_ENDED && is_complete(zip));
    }
    codec_free(codec);
    /* LZMA data of a known size ends without reading an end marker that follows it. */
    return !rc && (zip->left || flow.in_left) && compression != COMPRESSION_LZMA ? -EBADMSG : rc;
}

static int decode(struct zip *zip)
{
    static const enum compression codecs[] = {[8] = COMPRESSION_DEFLATE,
                                              [12] = COMPRESSION_BZIP2,
                                              [14] = COMPRESSION_LZMA,
                                              [93] = COMPRESSION_ZSTD,
                                              [95] = COMPRESSION_XZ};
    const unsigned method = zip->entry->method;
    int rc = 0;
    switch (method) {
    case 0:
        for (struct flow flow; !rc && zip->left;)
            if (!(rc = refill(zip, &flow, ARCHIVE_CHUNK)))
                rc = deliver(zip, flow.in, flow.in_left);
        return rc;
    case ZIP_PPMD:
        while (!rc && zip->done < zip->entry->size) {
            const size_t size = (size_t)MIN(zip->entry->size - zip->done, sizeof zip->plain);
            const ssize_t length = ppmd_read(&zip->ppmd, &zip->directory, zip->plain, size);
            rc = length < 0 ? (int)length : deliver(zip, zip->plain, (size_t)length);
        }
        return rc == -ELIBACC
                   ? reader_refuse(zip->reader, rc,
                                   "a member is compressed with PPMd, and "
                                   "libarchive.so.13, which reads that, cannot be loaded")
                   : rc;
    default:
        if (method < sizeof codecs / sizeof *codecs && codecs[method])
            return decompress(zip, codecs[method]);
        const struct formatted why =
            text_format("a member is compressed by method %u%s, which rcufs does not read", method,
                        method == METHOD_DEFLATE64 ? " (deflation-64)" : "");
        return reader_refuse(zip->reader, -EPROTONOSUPPORT, why.text);
    }
}

static int read_data(struct zip *zip)
{
    if (zip->left && zip->flags & FLAG_ENCRYPTED)
        return reader_refuse(zip->reader, -EPROTONOSUPPORT, "the archive is encrypted");
    zip->done = zip->crc = 0;
    const int rc = zip->left ? decode(zip) : 0;
    return !rc && (!is_complete(zip) || zip->crc != zip->entry->crc) ? -EBADMSG : rc;
}

static int read_member(struct zip *zip)
{
    const struct zip_entry *const entry = zip->entry;
    const char *const name = zip->directory.text.bytes + entry->name_at;
    struct member *const member = &zip->member;
    zip->reader->path = NULL;
    int rc = find_path(zip, name);
    if (rc)
        return rc;
    zip->reader->path = zip->path.bytes;
    *member = (struct member){.mode = find_mode(zip), .atime.nanoseconds = UTIME_OMIT};
    array_cut(&zip->target, 0);
    if ((rc = apply_fields(member, name + entry->name_length, entry->extra_length)) ||
        (rc = read_local_header(zip)) || (S_ISLNK(member->mode) && (rc = read_data(zip))) ||
        (rc = reader_begin(zip->reader, STEP_CREATE, zip->path.bytes, zip->target.bytes, member)))
        return rc;
    return S_ISREG(member->mode) ? read_data(zip) : 0;
}

int zip_read(struct reader *reader, int fd)
{
    struct zip *const zip = calloc(1, sizeof *zip);
    if (!zip)
        return -ENOMEM;
    zip->reader = reader;
    zip->directory.fd = fd;
    zip->umask = host_umask();

    int rc = zip_directory_read(&zip->directory, reader->limits.nr_inodes);
    if (rc == -EPROTONOSUPPORT)
        (void)reader_refuse(reader, rc, "it is in split zip format, which rcufs does not read");
    if (rc == -EMLINK)
        (void)reader_refuse(
            reader, rc,
            "the zip directory has more members than nr_inodes= allows, or is over 2 GiB");
    for (size_t i = 0; !rc && i < zip->directory.entries.count; i++) {
        zip->entry = (const struct zip_entry *)zip->directory.entries.items + i;
        rc = read_member(zip);
    }
    if (rc != -ENOEXEC)
        (void)reader_fail(reader, rc);
    reader->path = NULL;
    ppmd_stop(&zip->ppmd);
    array_free(&zip->directory.entries);
    array_free(&zip->directory.text);
    array_free(&zip->path);
    array_free(&zip->target);
    free(zip);
    return rc;
}
