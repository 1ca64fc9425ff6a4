/* The messages that tell the kernel what has become stale. notifier.h sends them safely. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "dcache/name.h"

/* These append an invalidation to an array of bytes. */
int invalidation_add_name(struct array *invalidations, uint64_t dir_id, struct name name);
int invalidation_add_inode(struct array *invalidations, uint64_t id, bool with_pages);

/* Writes them to the kernel, and marks those that need not be written a second time. */
int invalidation_send(int connection, char *invalidations, size_t length);
