/*
 * The core's operations that change something, each with a record of how to undo it. They have the
 * core's contracts, and with a NULL crash they are the core's.
 *
 * Before one fails for lack of space, the log gives up what it holds.
 */
#pragma once

#include "fs/core/file.h"
#include "fs/core/inode.h"
#include "fs/core/names.h"
#include "fs/core/setattr.h"

struct crash;

int logged_create(struct crash *crash, struct fs *fs, struct inode *dir, struct name name,
                  const struct creation *what, struct inode **out);
int logged_tmpfile(struct crash *crash, struct fs *fs, struct inode *dir,
                   const struct creation *what, struct inode **out);
int logged_link(struct crash *crash, struct fs *fs, struct inode *dir, struct name name,
                struct inode *inode);
int logged_unlink(struct crash *crash, struct fs *fs, struct inode *dir, struct name name);
int logged_rmdir(struct crash *crash, struct fs *fs, struct inode *dir, struct name name);
int logged_rename(struct crash *crash, struct fs *fs, const struct renaming *how);

int logged_change(struct crash *crash, struct fs *fs, struct inode *inode,
                  const struct inode_change *change, struct progress *progress);
int logged_xattr_set(struct crash *crash, struct fs *fs, struct inode *inode, const char *name,
                     const void *value, size_t size, int flags);
int logged_xattr_remove(struct crash *crash, struct fs *fs, struct inode *inode, const char *name);

int logged_write(struct crash *crash, struct fs *fs, struct inode *inode, const void *bytes,
                 size_t length, uint64_t offset, struct progress *progress);
int logged_allocate(struct crash *crash, struct fs *fs, struct inode *inode, int mode,
                    uint64_t offset, uint64_t length, struct progress *progress);
int logged_copy(struct crash *crash, struct fs *fs, struct file_range from, struct file_range to,
                uint64_t length, struct progress *progress);

/*
 * Context: the freeze in which a clone has just got this name.
 * What it holds is durable, and its name is like any other new one.
 */
void logged_clone(struct crash *crash, struct inode *dir, struct name name);
