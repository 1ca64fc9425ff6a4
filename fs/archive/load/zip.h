/* Reads zip archives, with the names, modes and times that unzip gives their members. */
#pragma once

#include "fs/archive/load/reader.h"

/* fd can seek. Returns -ENOEXEC if it does not end as a zip archive. Explains any other failure. */
int zip_read(struct reader *reader, int fd);
