#include "fs/archive/load/zip_directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    END = 22,         /* the length of the trailer that ends an archive, without its comment */
    END64 = 56 + 20,  /* of zip64's trailer and its locator, which come just before that */
    ENTRY = 46,       /* of an entry, without its name, extra fields and comment */
    NEAR = 16 * 1024, /* a trailer this near the end of the file may have anything after it */
    TAIL = END64 + END + UINT16_MAX + NEAR,
    REPEATS_MAX = 65536, /* members beyond nr_inodes, which must replace earlier ones */
    FIELD_ZIP64 = 1,
};

/* Where the directory is. The offsets that an archive states leave out a program in front of it. */
struct span {
    uint64_t start, length, stated_start;
};

uint64_t zip_number(const char *bytes, size_t width)
{
    uint64_t value = 0;
    while (width--)
        value = value << 8 | (unsigned char)bytes[width];
    return value;
}

int zip_find_field(const char *extra, size_t length, unsigned kind, const char **field)
{
    for (size_t at = 0, size; length - at >= 4; at += 4 + size) {
        if ((size = (size_t)zip_number(extra + at + 2, 2)) > length - at - 4)
            return -EBADMSG;
        *field = extra + at + 4;
        if (zip_number(extra + at, 2) == kind)
            return (int)size;
    }
    return 0;
}

int zip_view(struct zip_directory *zip, uint64_t offset, size_t length, const char **bytes)
{
    *bytes = zip->cache;
    if (offset > INT64_MAX - ZIP_VIEW_MAX)
        return -EBADMSG;
    if (offset < zip->cached_at || offset + length > zip->cached_at + zip->cached) {
        const ssize_t got = pread(zip->fd, zip->cache, ZIP_VIEW_MAX, (off_t)offset);
        zip->cached_at = offset;
        zip->cached = (size_t)MAX(got, 0);
        if (got < (ssize_t)length)
            return got < 0 ? -errno : -ENODATA;
    }
    *bytes += offset - zip->cached_at;
    return 0;
}

/* Whether only its comment, and perhaps zeros, follow a trailer. */
static bool ends_file(const char *trailer, size_t length)
{
    size_t at = END + (size_t)zip_number(trailer + 20, 2);
    while (at < length && !trailer[at])
        at++;
    return at == length;
}

/* Tries the trailer at offset. The END64 bytes before it are readable, if the file has them. */
static int try_trailer(struct zip_directory *zip, const char *trailer, uint64_t offset,
                       struct span *span)
{
    const bool wide = offset >= END64 && !memcmp(trailer - END64, "PK\6\6", 4);
    const uint64_t end = offset - (wide ? END64 : 0);
    span->length = wide ? zip_number(trailer - END64 + 40, 8) : zip_number(trailer + 12, 4);
    span->stated_start = wide ? zip_number(trailer - END64 + 48, 8) : zip_number(trailer + 16, 4);
    span->start = end - span->length;
    zip->end = offset + END;
    /* Only an archive that is nothing but its trailer is taken for an empty one. */
    if (span->length > end || !span->length)
        return end || span->length ? -ENOEXEC : 0;

    char magic[4] = "";
    if (pread(zip->fd, magic, sizeof magic, (off_t)span->start) < 0)
        return -errno;
    if (memcmp(magic, "PK\1\2", 4) != 0)
        return -EBADMSG;
    const uint64_t disk = wide ? zip_number(trailer - END64 + 16, 4) : zip_number(trailer + 4, 2);
    return disk ? -EPROTONOSUPPORT : 0;
}

/*
 * A comment can hold anything, and a truncated archive can have a whole one among its members.
 * So a trailer must account for the rest of the file, unless it is the last and near the end.
 */
static int find_directory(struct zip_directory *zip, struct span *span)
{
    const off_t size = lseek(zip->fd, 0, SEEK_END);
    if (size < 0)
        return -errno;
    const size_t length = (size_t)MIN(size, TAIL + END64);
    const char *tail;
    int rc = zip_view(zip, (uint64_t)size - length, length, &tail);
    if (rc)
        return rc;

    int verdict = -ENOEXEC;
    bool last = true;
    for (size_t back = END; back <= MIN(length, TAIL); back++) {
        const char *const trailer = tail + length - back;
        if (memcmp(trailer, "PK\5\6", 4) != 0)
            continue;
        if ((last && back <= NEAR) || ends_file(trailer, back)) {
            rc = try_trailer(zip, trailer, (uint64_t)size - back, span);
            if (rc == -EBADMSG)
                verdict = rc;
            else if (rc != -ENOEXEC)
                return rc;
        }
        last = false;
    }
    return verdict;
}

/* Each number that has all of its 32 bits set is replaced by the next in the zip64 field. */
static int widen(struct zip_entry *entry, const char *extra)
{
    const char *field = NULL;
    int size = zip_find_field(extra, entry->extra_length, FIELD_ZIP64, &field);
    uint64_t *const numbers[] = {&entry->size, &entry->stored, &entry->offset};
    for (size_t i = 0; i < 3 && size > 0; i++) {
        if (*numbers[i] != UINT32_MAX)
            continue;
        if ((size -= 8) < 0)
            break;
        *numbers[i] = zip_number(field, 8);
        field += 8;
    }
    return size < 0 ? -EBADMSG : 0;
}

/* Adds the entry at *position in the directory, and advances. */
static int read_entry(struct zip_directory *zip, const struct span *span, uint64_t *position)
{
    const uint64_t offset = span->start + *position;
    const char *bytes;
    int rc = span->length - *position < ENTRY ? -EBADMSG : zip_view(zip, offset, ENTRY, &bytes);
    if (rc || memcmp(bytes, "PK\1\2", 4) != 0)
        return rc ? rc : -EBADMSG;
    struct zip_entry *const entry = array_grow(&zip->entries, sizeof *entry, 1);
    if (!entry)
        return -ENOMEM;
    *entry = (struct zip_entry){
        .host = (uint8_t)bytes[5],
        .method = (uint16_t)zip_number(bytes + 10, 2),
        .crc = (uint32_t)zip_number(bytes + 16, 4),
        .stored = zip_number(bytes + 20, 4),
        .size = zip_number(bytes + 24, 4),
        .name_length = (uint16_t)zip_number(bytes + 28, 2),
        .extra_length = (uint16_t)zip_number(bytes + 30, 2),
        .attributes = (uint32_t)zip_number(bytes + 38, 4),
        .offset = zip_number(bytes + 42, 4),
        .name_at = (uint32_t)zip->text.count,
    };
    const size_t length = (size_t)entry->name_length + entry->extra_length;
    const uint64_t comment_length = zip_number(bytes + 32, 2);
    if ((*position += ENTRY + length + comment_length) > span->length)
        return -EBADMSG;
    if ((rc = zip_view(zip, offset + ENTRY, length, &bytes)) ||
        (rc = widen(entry, bytes + entry->name_length)))
        return rc;
    entry->offset += span->start - span->stated_start;
    return array_append(&zip->text, bytes, length);
}

static int compare_offsets(const void *left, const void *right)
{
    const struct zip_entry *const a = left, *const b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

int zip_directory_read(struct zip_directory *zip, uint64_t nr_inodes)
{
    struct span span = {0};
    int rc = find_directory(zip, &span);
    for (uint64_t position = 0; !rc && position < span.length;) {
        rc = read_entry(zip, &span, &position);
        if (span.length > INT32_MAX || zip->entries.count > nr_inodes + REPEATS_MAX)
            rc = -EMLINK;
    }
    if (rc || !zip->entries.count)
        return rc;

    struct zip_entry *const entries = zip->entries.items;
    qsort(entries, zip->entries.count, sizeof *entries, compare_offsets);
    for (size_t i = 1; i < zip->entries.count; i++)
        if (entries[i - 1].offset == entries[i].offset)
            return -EBADMSG;
    return 0;
}
