/*
 * A zip member's name and mode as unzip takes them, from the central directory.
 *
 * libarchive gives neither. It drops or normalises a name marked as UTF-8, guesses at backslashes,
 * and does not tell a mode that it made up from a real one.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/array.h"

/* Starts zeroed. */
struct zipindex {
    unsigned char *directory;
    struct array members; /* pointers into directory, in the order that libarchive reads them */
    size_t count, next;
    size_t longest; /* of the members' records */
    mode_t umask;
    struct array name;
};

/* Returns -ENOEXEC if fd does not end as a zip archive does. */
int zipindex_open(struct zipindex *zip, int fd);

/* Context: next < count. Moves name on to the next member, and corrects libarchive's *mode. */
int zipindex_next(struct zipindex *zip, mode_t *mode);

void zipindex_free(struct zipindex *zip);
