#include "fs/core/xattr.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "fs/core/acl.h"
#include "fs/core/internal.h"

/* A file's list is searched in order, so its names are limited to what listxattr(2) can return. */
struct xattr {
    struct xattr *next;
    uint32_t size;
    uint16_t name_size; /* with the NUL */
    char name[];        /* then the value */
};

static char *value_of(const struct xattr *xattr)
{
    return (char *)xattr->name + xattr->name_size;
}

static size_t bytes_for(size_t name_size, size_t size)
{
    return offsetof(struct xattr, name) + name_size + size;
}

static size_t bytes_of(const struct xattr *xattr)
{
    return bytes_for(xattr->name_size, xattr->size);
}

/* With what the allocator adds. */
static uint64_t space_for(size_t bytes)
{
    return bytes + 24;
}

static int xattr_new(struct fs *fs, const char *name, const void *value, size_t size,
                     uint64_t overdraft, struct xattr **out)
{
    const size_t name_size = strlen(name) + 1;
    const size_t bytes = bytes_for(name_size, size);
    if (!counter_charge(&fs->store.space, space_for(bytes), overdraft))
        return -ENOSPC;
    struct xattr *const xattr = pool_alloc(&fs->tree.pool, bytes);
    if (!xattr) {
        counter_release(&fs->store.space, space_for(bytes));
        return -ENOMEM;
    }
    xattr->next = NULL;
    xattr->size = (uint32_t)size;
    xattr->name_size = (uint16_t)name_size;
    memcpy(xattr->name, name, name_size);
    if (size)
        memcpy(value_of(xattr), value, size);
    *out = xattr;
    return 0;
}

static void unlink_xattr(struct fs *fs, struct xattr **place)
{
    struct xattr *const xattr = *place;
    *place = xattr->next;
    counter_release(&fs->store.space, space_for(bytes_of(xattr)));
    pool_free(&fs->tree.pool, xattr, bytes_of(xattr));
}

void xattrs_free(struct fs *fs, struct xattr *list)
{
    while (list)
        unlink_xattr(fs, &list);
}

uint64_t xattrs_space(const struct xattr *list)
{
    uint64_t space = 0;
    for (; list; list = list->next)
        space += space_for(bytes_of(list));
    return space;
}

int xattrs_copy(struct fs *fs, const struct xattr *from, uint64_t overdraft, struct xattr **out)
{
    struct xattr *list = NULL;
    for (struct xattr **tail = &list; from; from = from->next, tail = &(*tail)->next) {
        const int rc = xattr_new(fs, from->name, value_of(from), from->size, overdraft, tail);
        if (rc) {
            xattrs_free(fs, list);
            return rc;
        }
    }
    *out = list;
    return 0;
}

/* The link that points at it, or the list's last one. */
static struct xattr **find(struct xattr *const *list, const char *name)
{
    while (*list && strcmp((*list)->name, name) != 0)
        list = &(*list)->next;
    return (struct xattr **)list;
}

int xattrs_inherit(struct fs *fs, const struct inode *dir, mode_t umask, uint32_t *mode,
                   struct xattr **out)
{
    const struct xattr *const acl = *find(&dir->xattrs, XATTR_ACL_DEFAULT);
    *out = NULL;
    *mode &=
        acl ? acl_mode(value_of(acl), acl->size) | ~(uint32_t)ACCESSPERMS : ~(umask & ACCESSPERMS);
    if (!acl)
        return 0;

    int rc = 0;
    if (!acl_is_trivial(acl->size) &&
        !(rc = xattr_new(fs, XATTR_ACL_ACCESS, value_of(acl), acl->size, 0, out)))
        acl_set_mode(value_of(*out), acl->size, *mode);
    if (!rc && S_ISDIR(*mode))
        rc = xattr_new(fs, acl->name, value_of(acl), acl->size, 0, find(out, acl->name));
    if (rc)
        xattrs_free(fs, *out);
    return rc;
}

void xattrs_chmod(struct inode *inode, mode_t mode)
{
    const struct xattr *const acl = *find(&inode->xattrs, XATTR_ACL_ACCESS);
    if (acl)
        acl_set_mode(value_of(acl), acl->size, mode);
}

static bool has_prefix(const char *name, const char *prefix)
{
    return !strncmp(name, prefix, strlen(prefix));
}

static bool is_acl(const char *name)
{
    return !strcmp(name, XATTR_ACL_ACCESS) || !strcmp(name, XATTR_ACL_DEFAULT);
}

static int check_name(const char *name)
{
    static const char *const namespaces[] = {"security.", "trusted.", "user."};
    if (strlen(name) > XATTR_NAME_MAX)
        return -ERANGE;
    for (size_t i = 0; i < sizeof namespaces / sizeof *namespaces; i++)
        if (has_prefix(name, namespaces[i]))
            return name[strlen(namespaces[i])] ? 0 : -EINVAL;
    return is_acl(name) ? 0 : -EOPNOTSUPP;
}

ssize_t xattr_get(struct inode *inode, const char *name, void *value, size_t size)
{
    ssize_t result = check_name(name);
    if (result)
        return result;

    rwlock_lock(&inode->node.lock);
    const struct xattr *const xattr = *find(&inode->xattrs, name);
    if (!xattr) {
        result = -ENODATA;
    } else if (size && size < xattr->size) {
        result = -ERANGE;
    } else {
        result = xattr->size;
        if (size)
            memcpy(value, value_of(xattr), xattr->size);
    }
    rwlock_unlock(&inode->node.lock);
    return result;
}

ssize_t xattr_list(struct inode *inode, bool privileged, char *names, size_t size)
{
    size_t length = 0;

    rwlock_lock(&inode->node.lock);
    for (const struct xattr *xattr = inode->xattrs; xattr; xattr = xattr->next) {
        if (!privileged && has_prefix(xattr->name, "trusted."))
            continue;
        if (length + xattr->name_size <= size)
            memcpy(names + length, xattr->name, xattr->name_size);
        length += xattr->name_size;
    }
    rwlock_unlock(&inode->node.lock);
    return size && length > size ? -ERANGE : (ssize_t)length;
}

static size_t names_size(const struct xattr *list)
{
    size_t size = 0;
    for (; list; list = list->next)
        size += list->name_size;
    return size;
}

/* Context: the inode's lock. */
static int store(struct fs *fs, struct inode *inode, const char *name, const void *value,
                 size_t size)
{
    struct xattr **const place = find(&inode->xattrs, name);
    if (!*place && names_size(inode->xattrs) + strlen(name) >= XATTR_LIST_MAX)
        return -ENOSPC;

    struct xattr *xattr;
    const int rc =
        xattr_new(fs, name, value, size, *place ? space_for(bytes_of(*place)) : 0, &xattr);
    if (rc)
        return rc;
    if (*place)
        unlink_xattr(fs, place);
    xattr->next = *place;
    *place = xattr;
    return 0;
}

/* Context: the inode's lock. An ACL that says nothing, or no more than the mode, is not kept. */
static int store_acl(struct fs *fs, struct inode *inode, const char *name, const void *value,
                     size_t size, int flags, struct node_attr *attr)
{
    const bool access = !strcmp(name, XATTR_ACL_ACCESS);
    const int entries = size ? acl_check(value, size) : 0;
    if (entries < 0)
        return entries;
    if (S_ISLNK(attr->mode))
        return -EOPNOTSUPP;
    if (entries && !access && !S_ISDIR(attr->mode))
        return -EACCES;

    struct xattr **const place = find(&inode->xattrs, name);
    if (entries && !(access && acl_is_trivial(size))) {
        const int rc = store(fs, inode, name, value, size);
        if (rc)
            return rc;
    } else if (*place) {
        unlink_xattr(fs, place);
    }
    if (entries && access) {
        attr->mode = (attr->mode & ~(uint32_t)ACCESSPERMS) | acl_mode(value, size);
        if (flags & XATTR_DROP_SETGID)
            attr->mode &= ~(uint32_t)S_ISGID;
    }
    return 0;
}

int xattr_set(struct fs *fs, struct inode *inode, const char *name, const void *value, size_t size,
              int flags)
{
    int rc = size > XATTR_SIZE_MAX ? -E2BIG : check_name(name);
    if (rc)
        return rc;

    struct node_attr attr;
    inode_lock(inode, &attr);
    const bool exists = *find(&inode->xattrs, name);
    if (is_acl(name))
        rc = store_acl(fs, inode, name, value, size, flags, &attr);
    else if (flags & (exists ? XATTR_CREATE : XATTR_REPLACE))
        rc = exists ? -EEXIST : -ENODATA;
    else
        rc = store(fs, inode, name, value, size);
    if (!rc)
        inode_commit(fs, inode, &attr, 0);
    inode_unlock(inode);
    return rc;
}

int xattr_remove(struct fs *fs, struct inode *inode, const char *name)
{
    int rc = check_name(name);
    if (rc)
        return rc;

    struct node_attr attr;
    inode_lock(inode, &attr);
    struct xattr **const place = find(&inode->xattrs, name);
    if (*place)
        unlink_xattr(fs, place);
    else if (!is_acl(name))
        rc = -ENODATA;
    if (!rc)
        inode_commit(fs, inode, &attr, 0);
    inode_unlock(inode);
    return rc;
}
