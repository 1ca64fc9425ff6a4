/*
 * Decompresses the zip members that use PPMd, for which only libarchive has a decoder.
 *
 * libarchive ends its process when an allocation fails, so it runs in a child. Linking it takes
 * longer than a whole rollback, so the command, built with LIBARCHIVE_DLOPEN, does that only there.
 */
#pragma once

#include <sys/types.h>

#include "fs/archive/load/zip_directory.h"

#define ZIP_PPMD 98

/* Starts zeroed. */
struct ppmd {
    pid_t child;
    int pipe; /* carries the data of all such members, in order */
};

/*
 * Reads at most size bytes of that data, and starts the child if need be. Never returns 0.
 * Returns -ELIBACC if libarchive is not installed.
 */
ssize_t ppmd_read(struct ppmd *ppmd, const struct zip_directory *zip, char *bytes, size_t size);

void ppmd_stop(struct ppmd *ppmd);
