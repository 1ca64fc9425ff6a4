/* Copies a directory of the host, however deep, with three descriptors. */
#pragma once

#include "fs/archive/load/extractor.h"

/* Explains its failures. */
int import_directory(struct extractor *extractor, int fd);
