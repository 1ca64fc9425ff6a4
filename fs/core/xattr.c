#include "fs/core/xattr.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "fs/core/acl.h"
#include "fs/core/inode_impl.h"
#include "fs/core/observer.h"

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
        if (text_begins(name, namespaces[i]))
            return name[strlen(namespaces[i])] ? 0 : -EINVAL;
    return is_acl(name) ? 0 : -EOPNOTSUPP;
}

ssize_t xattr_get(struct inode *inode, const char *name, void *value, size_t size)
{
    const int rc = check_name(name);
    if (rc)
        return rc;

    RWLOCK_GUARD(&inode->node.lock);
    const struct xattr *const xattr = *xattrs_find(&inode->xattrs, name);
    if (!xattr)
        return -ENODATA;
    if (size && size < xattr->size)
        return -ERANGE;
    if (size)
        memcpy(value, xattr_value(xattr), xattr->size);
    return xattr->size;
}

ssize_t xattr_list(struct inode *inode, bool privileged, char *names, size_t size)
{
    size_t length = 0;

    RWLOCK_GUARD(&inode->node.lock);
    for (const struct xattr *xattr = inode->xattrs; xattr; xattr = xattr->next) {
        if (!privileged && text_begins(xattr->name, "trusted."))
            continue;
        if (length + xattr->name_size <= size)
            memcpy(names + length, xattr->name, xattr->name_size);
        length += xattr->name_size;
    }
    return size && length > size ? -ERANGE : (ssize_t)length;
}

/* Context: the inode's lock. An ACL that says nothing, or no more than the mode, is not kept. */
static int store_acl(struct fs *fs, struct inode *inode, const char *name, const void *value,
                     size_t size, int flags, struct node_attr *attr)
{
    rwlock_assert_held(&inode->node.lock);
    const bool access = !strcmp(name, XATTR_ACL_ACCESS);
    const int entries = size ? acl_check(value, size) : 0;
    if (entries < 0)
        return entries;
    if (S_ISLNK(attr->mode))
        return -EOPNOTSUPP;
    if (entries && !access && !S_ISDIR(attr->mode))
        return -EACCES;

    struct xattr **const place = xattrs_find(&inode->xattrs, name);
    if (entries && !(access && acl_is_trivial(size))) {
        const int rc = xattrs_store(fs, &inode->xattrs, name, value, size);
        if (rc)
            return rc;
    } else if (*place) {
        xattrs_unlink(fs, place);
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
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_SETXATTR, .inode = inode,
                                                       .xattr = name, .bytes = value,
                                                       .length = size, .flags = flags});

    int rc = size > XATTR_SIZE_MAX ? -E2BIG : check_name(name);
    if (rc)
        return rc;

    RWLOCK_GUARD(&inode->node.lock);
    struct node_attr attr = inode_attr(inode);
    struct xattr **const place = xattrs_find(&inode->xattrs, name);
    const bool exists = *place;
    if (flags & XATTR_REMOVE && exists)
        xattrs_unlink(fs, place);
    else if (flags & XATTR_REMOVE)
        rc = is_acl(name) ? 0 : -ENODATA;
    else if (is_acl(name))
        rc = store_acl(fs, inode, name, value, size, flags, &attr);
    else if (flags & (exists ? XATTR_CREATE : XATTR_REPLACE))
        rc = exists ? -EEXIST : -ENODATA;
    else
        rc = xattrs_store(fs, &inode->xattrs, name, value, size);
    if (!rc)
        inode_commit(fs, inode, &attr, 0);
    return rc;
}
