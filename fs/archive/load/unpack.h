/* Reads tar and zip archives through libarchive. */
#pragma once

#include "fs/archive/filler.h"
#include "fs/archive/tarfeed.h"

struct archive_entry;

/* fd is a file or a pipe. Explains its failures. */
int unpack_archive(struct filler *filler, int fd);

/* Gives inode the entry's extended attributes and ACLs. */
int unpack_xattrs(struct filler *filler, const struct tarfeed *feed, struct archive_entry *entry,
                  struct inode *inode);
