/* Reads a directory of the host as if it were an archive. Any depth takes three descriptors. */
#pragma once

#include "fs/archive/load/reader.h"

/* Explains its failures. */
int import_directory(struct reader *reader, int fd);
