#include "fs/core/permission.h"

#include "fs/core/inode_impl.h"

bool permission_allows(struct inode *inode, const struct acl_stranger *who, unsigned wanted)
{
    struct node_attr attr;
    inode_lock(inode, &attr);
    const struct xattr *const acl = *xattrs_find(&inode->xattrs, XATTR_ACL_ACCESS);
    bool allowed;
    if (attr.uid == who->uid)
        allowed = true;
    else if (acl && attr.mode & S_IRWXG) /* Linux ignores an ACL whose mask is empty */
        allowed = acl_allows(xattr_value(acl), acl->size, attr.gid, who, wanted);
    else
        allowed = !(wanted & ~(attr.mode >> (who->is_in(who->context, attr.gid) ? 3 : 0)));
    inode_unlock(inode);
    return allowed;
}
