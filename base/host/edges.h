/* Where one filesystem begins and ends in a table of mounts. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* path starts at the filesystem's own root. Another mount covers it, or else it is mounted. */
typedef int edges_visitor(void *context, const char *path, bool covered);

/* table is a mountinfo file. Stops at the first error of visit, and returns it. */
int edges_each(const char *table, dev_t device, edges_visitor *visit, void *context);
