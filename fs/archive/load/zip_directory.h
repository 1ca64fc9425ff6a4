/*
 * Finds and parses a zip archive's central directory, which has an entry for each member.
 * The offsets of fields, here and in zip.c, are those of PKWARE's APPNOTE, section 4.3.
 */
#pragma once

#include <stdint.h>

#include "base/array.h"

/* The most bytes that zip_view() gives at once. It holds the longest entry. */
#define ZIP_VIEW_MAX ((size_t)256 << 10)

struct zip_entry {
    uint64_t offset;       /* of the member's local header in the file */
    uint64_t stored, size; /* its data's length, compressed and not */
    uint32_t crc, attributes;
    uint32_t name_at; /* in zip_directory.text, where the extra fields follow the name */
    uint16_t name_length, extra_length, method;
    uint8_t host; /* the system that wrote it */
};

/* The caller sets fd, which is borrowed, and zeroes the rest. */
struct zip_directory {
    int fd;
    uint64_t end;         /* of the archive, without its comment */
    struct array entries; /* struct zip_entry, in the order of their offsets */
    struct array text;
    uint64_t cached_at; /* the part of the file that is in cache */
    size_t cached;
    char cache[ZIP_VIEW_MAX];
};

/*
 * Returns -ENOEXEC if fd does not end as a zip archive does, -EPROTONOSUPPORT if it is the last
 * part of a split one, and -EMLINK for far more members than nr_inodes or a directory over 2 GiB.
 */
int zip_directory_read(struct zip_directory *zip, uint64_t nr_inodes);

/* Points *bytes at that part of the file, until the next call. Returns -ENODATA past its end. */
int zip_view(struct zip_directory *zip, uint64_t offset, size_t length, const char **bytes);

/* Reads a little-endian number. */
uint64_t zip_number(const char *bytes, size_t width);

/*
 * Points *field at the extra field of that kind among length bytes. Returns its size, 0 if there is
 * none, or -EBADMSG if a field before it is too long.
 */
int zip_find_field(const char *extra, size_t length, unsigned kind, const char **field);
