/*
 * Extended attributes, with the contracts of getxattr(2) and its kin. POSIX ACLs are the
 * attributes XATTR_ACL_ACCESS and XATTR_ACL_DEFAULT, in the kernel's binary form.
 */
#pragma once

#include "fs/core/fs.h"
#include "fs/core/xattrs.h"

enum {
    XATTR_DROP_SETGID = 1 << 8, /* with an access ACL: its setter is not in the file's group */
    XATTR_REMOVE = 1 << 9,      /* for xattr_remove() */
};

ssize_t xattr_get(struct inode *inode, const char *name, void *value, size_t size);

/* Lists trusted.* names only if privileged. */
ssize_t xattr_list(struct inode *inode, bool privileged, char *names, size_t size);

/* flags: XATTR_CREATE, XATTR_REPLACE, XATTR_DROP_SETGID. An access ACL also sets the mode. */
int xattr_set(struct fs *fs, struct inode *inode, const char *name, const void *value, size_t size,
              int flags);

#define xattr_remove(fs, inode, name) xattr_set(fs, inode, name, NULL, 0, XATTR_REMOVE)
