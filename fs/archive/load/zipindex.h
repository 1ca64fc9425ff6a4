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
    uint64_t end;           /* of the archive, without its comment */
    struct array directory; /* the members' records, without their comments */
    uint64_t stored;        /* the directory's length in the file */
    struct array members;   /* pointers into directory, in the order that libarchive reads them */
    size_t count, next;
    size_t longest; /* of the members' records */
    mode_t umask;
    struct array name;
};

/*
 * Returns -ENOEXEC if fd does not end as a zip archive does, and -EMLINK if the archive has far
 * more members than nr_inodes, or a directory of over 2 GiB.
 */
int zipindex_open(struct zipindex *zip, int fd, uint64_t nr_inodes);

/* Context: next < count. Moves name on to the next member, and corrects libarchive's *mode. */
int zipindex_next(struct zipindex *zip, mode_t *mode);

void zipindex_free(struct zipindex *zip);
