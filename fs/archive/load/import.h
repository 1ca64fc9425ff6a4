/* Copies a directory of the host, however deep, with three descriptors. */
#pragma once

#include "fs/archive/filler.h"

/* Explains its failures. */
int import_directory(struct filler *filler, int fd);
