/* A list of extended attributes, charged to size=. Context: the lock of the inode that has it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct fs;

#define XATTR_ACL_ACCESS "system.posix_acl_access"
#define XATTR_ACL_DEFAULT "system.posix_acl_default"

/* A file's list is searched in order, so its names are limited to what listxattr(2) can return. */
struct xattr {
    struct xattr *next;
    uint32_t size;
    uint16_t name_size; /* with the NUL */
    char name[];        /* then the value */
};

static inline char *xattr_value(const struct xattr *xattr)
{
    return (char *)xattr->name + xattr->name_size;
}

/* The link that points at the named attribute, or else the NULL link at the list's end. */
struct xattr **xattrs_find(struct xattr *const *list, const char *name);
/* Adds or replaces. */
int xattrs_store(struct fs *fs, struct xattr **list, const char *name, const void *value,
                 size_t size);
void xattrs_unlink(struct fs *fs, struct xattr **place);

int xattrs_copy(struct fs *fs, const struct xattr *from, uint64_t overdraft, struct xattr **out);
void xattrs_free(struct fs *fs, struct xattr *list);
uint64_t xattrs_space(const struct xattr *list);

/* Gives a new inode its ACLs from its parent's default one, and applies that or umask to *mode. */
int xattrs_inherit(struct fs *fs, struct xattr *parent, mode_t umask, uint32_t *mode,
                   struct xattr **out);

/* Brings the access ACL in line with mode. */
void xattrs_chmod(struct xattr *list, mode_t mode);
