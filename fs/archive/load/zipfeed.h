/*
 * Feeds a zip archive to libarchive as if the file ended with the archive's end record.
 *
 * libarchive looks for that record only in the last 16 KiB, and a comment can be four times that.
 * It also keeps all of a header in memory, however long that claims to be.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Starts zeroed. */
struct zipfeed {
    int fd;
    uint64_t position, end;
    uint64_t allowance; /* how much more may be read; the caller lowers it for a header */
    char *bytes;
};

/* fd is borrowed, and can seek. Returns 0 or -ENOMEM. */
int zipfeed_open(struct zipfeed *feed, int fd, uint64_t end);

/* As input_read(). Returns -EMSGSIZE once the allowance is spent. */
ssize_t zipfeed_read(struct zipfeed *feed, const char **bytes);

/* As lseek(2), but returns a negative errno. */
int64_t zipfeed_seek(struct zipfeed *feed, int64_t offset, int whence);

void zipfeed_free(struct zipfeed *feed);
