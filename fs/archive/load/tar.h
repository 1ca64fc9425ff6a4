/* Reads tar archives: v7, ustar, pax and GNU, with each of GNU tar's four forms of sparse file. */
#pragma once

#include "fs/archive/load/input.h"
#include "fs/archive/load/reader.h"

/* Returns -ENOEXEC if input does not begin as a tar archive. Explains any other failure. */
int tar_read(struct reader *reader, struct input *input);
