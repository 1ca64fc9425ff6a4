/*
 * A zip member's name, byte for byte.
 *
 * libarchive drops a name marked as UTF-8 unless the locale is UTF-8 too, and then normalises it.
 */
#pragma once

#include <stdint.h>

#include "fs/archive/buffer.h"

/*
 * Puts into name that of the member whose local header ends at position, or at most slack bytes
 * before it. Returns -EBADMSG if there is none.
 */
int zipname_read(int fd, uint64_t position, size_t slack, struct buffer *name);
