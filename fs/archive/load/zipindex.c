#include "fs/archive/load/zipindex.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/host/host.h"

enum {
    END = 22,        /* the lengths of records */
    END64 = 56 + 20, /* with its locator */
    FIXED = 46,
    NEAR = 16 * 1024, /* an end record this near the end of the file may have anything after it */
    TAIL = END64 + END + UINT16_MAX + NEAR,
    END_COMMENT_LENGTH_AT = 20,
    PIECE = 256 * 1024,  /* of the directory, read at once; it holds the longest record */
    REPEATS_MAX = 65536, /* members beyond nr_inodes, which must replace earlier ones */
    HOST_AT = 5,         /* in a member's record */
    SIZES_AT = 20,
    NAME_LENGTH_AT = 28,
    EXTRA_LENGTH_AT = 30,
    COMMENT_LENGTH_AT = 32,
    ATTRIBUTES_AT = 38,
    OFFSET_AT = 42,
    HOST_DOS = 0,
    HOST_UNIX = 3,
    DOS_READ_ONLY = 1,
    FIELD_ZIP64 = 1,
    FIELD_UNICODE_PATH = 0x7075,
};

static uint64_t number_at(const unsigned char *bytes, size_t width)
{
    uint64_t value = 0;
    while (width--)
        value = value << 8 | bytes[width];
    return value;
}

/* Returns the size of the member's extra field of that kind, or 0. */
static size_t find_field(const unsigned char *member, unsigned kind, const unsigned char **out)
{
    const unsigned char *field = member + FIXED + number_at(member + NAME_LENGTH_AT, 2);
    const unsigned char *const end = field + number_at(member + EXTRA_LENGTH_AT, 2);
    for (size_t size; end - field >= 4; field += 4 + size) {
        size = number_at(field + 2, 2);
        *out = field + 4;
        if (size > (size_t)(end - *out))
            break;
        if (number_at(field, 2) == kind)
            return size;
    }
    return 0;
}

static uint64_t offset_of(const unsigned char *member)
{
    const uint64_t offset = number_at(member + OFFSET_AT, 4);
    const size_t at = (number_at(member + SIZES_AT, 4) == UINT32_MAX ? 8U : 0) +
                      (number_at(member + SIZES_AT + 4, 4) == UINT32_MAX ? 8U : 0);
    const unsigned char *field;
    return offset == UINT32_MAX && find_field(member, FIELD_ZIP64, &field) >= at + 8
               ? number_at(field + at, 8)
               : offset;
}

static int compare_offsets(const void *left, const void *right)
{
    const uint64_t a = offset_of(*(const unsigned char *const *)left);
    const uint64_t b = offset_of(*(const unsigned char *const *)right);
    return (a > b) - (a < b);
}

static int read_exactly(int fd, unsigned char *bytes, size_t length, uint64_t offset)
{
    const ssize_t got = pread(fd, bytes, length, (off_t)offset);
    if (got < 0)
        return -errno;
    return (size_t)got == length ? 0 : -EIO;
}

/* Whether only its comment, and perhaps zeros, follow an end record. */
static bool ends_file(const unsigned char *record, const unsigned char *end)
{
    const size_t length = END + number_at(record + END_COMMENT_LENGTH_AT, 2);
    if (length > (size_t)(end - record))
        return false;
    for (record += length; record < end && !*record;)
        record++;
    return record == end;
}

/*
 * Takes the end record at tail + at, which is at offset in the file. The directory is found by its
 * length: its stated offset leaves out whatever comes in front.
 */
static int try_end(struct zipindex *zip, int fd, const unsigned char *tail, size_t at,
                   uint64_t offset, uint64_t *start)
{
    const bool wide = at >= END64 && !memcmp(tail + at - END64, "PK\6\6", 4);
    const uint64_t length =
        wide ? number_at(tail + at - END64 + 40, 8) : number_at(tail + at + 12, 4);
    const uint64_t end = offset - (wide ? END64 : 0);
    /* Only an archive that is nothing but its end record is taken for an empty one. */
    if (length > end || (!length && end))
        return -ENOEXEC;
    zip->end = offset + END;
    zip->stored = length;
    *start = end - length;

    unsigned char magic[4];
    const int rc = length ? read_exactly(fd, magic, sizeof magic, *start) : 0;
    return !rc && length && memcmp(magic, "PK\1\2", 4) != 0 ? -EBADMSG : rc;
}

/*
 * A comment can hold anything, and a truncated archive can have a whole one among its members.
 * So an end record must account for the rest of the file, unless it is the last and near the end.
 */
static int find_directory(struct zipindex *zip, int fd, unsigned char *tail, uint64_t *start)
{
    const off_t size = lseek(fd, 0, SEEK_END);
    if (size < 0)
        return -errno;
    const size_t length = (size_t)MIN(size, TAIL);
    const uint64_t base = (uint64_t)size - length;
    int rc = read_exactly(fd, tail, length, base);
    if (rc)
        return rc;

    int verdict = -ENOEXEC;
    bool last = true;
    for (size_t back = END; back <= length; back++) {
        const size_t at = length - back;
        if (memcmp(tail + at, "PK\5\6", 4) != 0)
            continue;
        if ((last && back <= NEAR) || ends_file(tail + at, tail + length)) {
            rc = try_end(zip, fd, tail, at, base + at, start);
            if (rc == -EBADMSG)
                verdict = rc;
            else if (rc != -ENOEXEC)
                return rc;
        }
        last = false;
    }
    return verdict;
}

/* The length of a member's record, without its comment. */
static size_t length_of(const unsigned char *member)
{
    return FIXED + number_at(member + NAME_LENGTH_AT, 2) + number_at(member + EXTRA_LENGTH_AT, 2);
}

/* Keeps the whole records in piece, and returns the bytes that they took. */
static ssize_t take_records(struct zipindex *zip, const unsigned char *piece, size_t length)
{
    size_t at = 0;
    while (length - at >= FIXED) {
        const unsigned char *const member = piece + at;
        if (memcmp(member, "PK\1\2", 4) != 0)
            return -EBADMSG;
        const size_t size = length_of(member) + number_at(member + COMMENT_LENGTH_AT, 2);
        if (size > length - at)
            break;
        if (array_append(&zip->directory, member, length_of(member)))
            return -ENOMEM;
        zip->longest = MAX(zip->longest, size);
        zip->count++;
        at += size;
    }
    return at ? (ssize_t)at : -EBADMSG;
}

/* It is read in pieces, so that a false length takes no memory. */
static int read_directory(struct zipindex *zip, int fd, uint64_t nr_inodes)
{
    _Static_assert(PIECE >= TAIL && PIECE >= FIXED + 3 * UINT16_MAX, "a piece holds either");
    unsigned char *const piece = malloc(PIECE);
    if (!piece)
        return -ENOMEM;
    uint64_t start = 0;
    int rc = find_directory(zip, fd, piece, &start);
    if (!rc && zip->stored > INT32_MAX)
        rc = -EMLINK;
    for (uint64_t done = 0; !rc && done < zip->stored;) {
        const size_t length = (size_t)MIN(zip->stored - done, PIECE);
        rc = read_exactly(fd, piece, length, start + done);
        const ssize_t taken = rc ? rc : take_records(zip, piece, length);
        if (taken < 0)
            rc = (int)taken;
        else if (zip->count > nr_inodes + REPEATS_MAX)
            rc = -EMLINK;
        else
            done += (uint64_t)taken;
    }
    free(piece);
    return rc;
}

int zipindex_open(struct zipindex *zip, int fd, uint64_t nr_inodes)
{
    const int rc = read_directory(zip, fd, nr_inodes);
    if (rc || !zip->count)
        return rc;
    const unsigned char *member = zip->directory.items;
    for (size_t i = 0; i < zip->count; i++, member += length_of(member))
        array_append(&zip->members, (const void *)&member, sizeof member);
    if (zip->members.failed)
        return -ENOMEM;
    const unsigned char **const members = (const unsigned char **)zip->members.items;
    qsort((void *)members, zip->count, sizeof *members, compare_offsets);
    for (size_t i = 1; i < zip->count; i++)
        if (offset_of(members[i - 1]) == offset_of(members[i]))
            return -EBADMSG; /* libarchive would pass over one of the two */
    /* umask(2) would change it under the process's other threads. */
    uint64_t mask;
    zip->umask =
        host_number("/proc/self/status", "Umask:", 8, &mask) ? (mode_t)mask : S_IWGRP | S_IWOTH;
    return 0;
}

int zipindex_next(struct zipindex *zip, mode_t *mode)
{
    const unsigned char *const member = ((const unsigned char **)zip->members.items)[zip->next++];
    const size_t length = number_at(member + NAME_LENGTH_AT, 2);

    /* This field has a version, the checksum of the name that it stands for, and the new name. */
    const unsigned char *field;
    const size_t size = find_field(member, FIELD_UNICODE_PATH, &field);
    const bool renamed = size > 5 && number_at(field + 1, 4) == crc32_z(0, member + FIXED, length);
    struct array *const name = &zip->name;
    array_cut(name, 0);
    array_append(name, renamed ? field + 5 : member + FIXED, renamed ? size - 5 : length);
    if (name->failed)
        return -ENOMEM;
    if (member[HOST_AT] == HOST_DOS && !strchr(name->bytes, '/'))
        for (char *next = name->bytes; (next = strchr(next, '\\')) != NULL;)
            *next = '/';

    const mode_t stated = (mode_t)number_at(member + ATTRIBUTES_AT + 2, 2);
    const bool dir = S_ISDIR(*mode) || (name->count && name->bytes[name->count - 1] == '/');
    const mode_t made_up =
        0444U | (member[ATTRIBUTES_AT] & DOS_READ_ONLY ? 0 : 0222U) | (dir ? 0111U : 0);
    if (member[HOST_AT] != HOST_UNIX || !stated)
        *mode = (dir ? S_IFDIR : *mode & S_IFMT) | (made_up & ~zip->umask);
    else if (S_ISREG(stated))
        *mode = stated;
    return 0;
}

void zipindex_free(struct zipindex *zip)
{
    array_free(&zip->directory);
    array_free(&zip->members);
    array_free(&zip->name);
}
