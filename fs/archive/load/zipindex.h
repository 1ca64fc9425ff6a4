/*
 * A zip member's name and mode as unzip takes them, from the central directory.
 *
 * libarchive gives neither. It drops or normalises a name marked as UTF-8, guesses at backslashes,
 * and does not tell a mode that it made up from a real one.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "fs/archive/buffer.h"

/* Starts zeroed. */
struct zipnames {
    unsigned char *directory;
    struct buffer members; /* pointers into directory, in the order that libarchive reads them */
    size_t count, next;
    size_t longest; /* of the members' records */
    mode_t umask;
    struct buffer name;
};

/* Returns -ENOEXEC if fd does not end as a zip archive does. */
int zipnames_open(struct zipnames *names, int fd);

/* Context: next < count. Sets name to the next member's, and corrects *mode, which is libarchive's.
 */
int zipnames_next(struct zipnames *names, mode_t *mode);

void zipnames_free(struct zipnames *names);
