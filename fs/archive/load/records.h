/*
 * The records of a pax extended header, each of the form "LENGTH key=value\n".
 *
 * They are kept in an array of bytes as the archive has them, with a NUL for the "=" and the "\n".
 */
#pragma once

#include "fs/archive/load/input.h"
#include "fs/archive/load/reader.h"

struct record {
    const char *key;
    char *value; /* followed by a NUL */
    size_t size;
};

/*
 * Replaces records with the next size bytes of input. Comments are dropped as they are read, and
 * records that would take too much memory are refused before they are read.
 */
int records_read(struct reader *reader, struct input *input, uint64_t size, bool global,
                 struct array *records);

/* Gives the record at *position, which starts at 0, and advances. Returns false at the end. */
bool records_next(const struct array *records, size_t *position, struct record *out);

/* Sends the xattrs and ACLs among the records. Their values are overwritten. */
int records_send_xattrs(struct reader *reader, const struct array *records);
