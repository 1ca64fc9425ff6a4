#include "fs/core/permission.h"

#include "fs/core/inode_impl.h"

bool permission_allows(struct inode *inode, const struct acl_stranger *who, unsigned wanted)
{
    RWLOCK_GUARD(&inode->node.lock);
    const struct node_attr attr = inode_attr(inode);
    const struct xattr *const acl = *xattrs_find(&inode->xattrs, XATTR_ACL_ACCESS);
    if (attr.uid == who->uid)
        return true;
    if (acl && attr.mode & S_IRWXG) /* Linux ignores an ACL whose mask is empty */
        return acl_allows(xattr_value(acl), acl->size, attr.gid, who, wanted);
    return !(wanted & ~(attr.mode >> (who->is_in(who->context, attr.gid) ? 3 : 0)));
}
