/* Finding who has a file open, from /proc. Nothing here asks a filesystem. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns true to stop. */
typedef bool descriptors_visitor(void *context, pid_t process, unsigned descriptor);

/*
 * Visits a process's descriptors for files with that inode number, on whichever filesystem. Before
 * Linux 5.14 there seem to be none. Returns whether visit stopped it.
 */
bool descriptors_of(pid_t process, uint64_t ino, descriptors_visitor *visit, void *context);

/* The same for every process that this one may inspect. */
bool descriptors_of_all(uint64_t ino, descriptors_visitor *visit, void *context);
