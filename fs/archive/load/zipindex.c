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
    TAIL = 16 * 1024, /* as far back as libarchive looks for the end record */
    END = 22,         /* the lengths of records */
    END64 = 56 + 20,  /* with its locator */
    FIXED = 46,
    HOST_AT = 5, /* in a member's record */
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

/* The directory is found by its length: its stated offset leaves out whatever comes in front. */
static ssize_t read_directory(struct zipindex *zip, int fd)
{
    unsigned char tail[TAIL];
    const off_t size = lseek(fd, 0, SEEK_END), start = MAX(size - TAIL, 0);
    ssize_t at = size < 0 ? -1 : pread(fd, tail, TAIL, start);
    if (at < 0 || lseek(fd, 0, SEEK_SET))
        return -errno;
    for (at -= END; at >= 0 && memcmp(tail + at, "PK\5\6", 4) != 0;)
        at--;
    if (at < 0)
        return -ENOEXEC;
    const bool wide = at >= END64 && !memcmp(tail + at - END64, "PK\6\6", 4);
    const uint64_t length =
        wide ? number_at(tail + at - END64 + 40, 8) : number_at(tail + at + 12, 4);
    const off_t end = start + at - (wide ? END64 : 0);
    /* Only an archive that is nothing but its end record is taken for an empty one. */
    if (length > (uint64_t)end || (!length && end))
        return -ENOEXEC;
    if (!(zip->directory = malloc(length + 1)))
        return -ENOMEM;
    const ssize_t got = pread(fd, zip->directory, length, end - (off_t)length);
    return (uint64_t)got == length ? got : -EIO;
}

int zipindex_open(struct zipindex *zip, int fd)
{
    ssize_t left = read_directory(zip, fd);
    if (left <= 0)
        return (int)left;
    for (const unsigned char *member = zip->directory; left; zip->count++) {
        if (left < FIXED || memcmp(member, "PK\1\2", 4) != 0)
            return -EBADMSG;
        const ssize_t size = (ssize_t)(FIXED + number_at(member + NAME_LENGTH_AT, 2) +
                                       number_at(member + EXTRA_LENGTH_AT, 2) +
                                       number_at(member + COMMENT_LENGTH_AT, 2));
        if (size > left)
            return -EBADMSG;
        array_append(&zip->members, (const void *)&member, sizeof member);
        zip->longest = MAX(zip->longest, (size_t)size);
        member += size;
        left -= size;
    }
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
    free(zip->directory);
    array_free(&zip->members);
    array_free(&zip->name);
}
