/* Reads tar and zip archives through libarchive. */
#pragma once

#include "fs/archive/load/extractor.h"
#include "fs/archive/load/tarfeed.h"

struct archive_entry;

/* fd is a file or a pipe. Explains its failures. */
int unpack_archive(struct extractor *extractor, int fd);

/* Gives inode the entry's extended attributes and ACLs. */
int unpack_xattrs(struct extractor *extractor, const struct tarfeed *feed,
                  struct archive_entry *entry, struct inode *inode);
