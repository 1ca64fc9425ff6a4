/* The ioctls by which the kernel gets and sets an inode's flags. Others go to session->ioctl. */
#include <errno.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/param.h>

#include "fs/core/inode.h"
#include "fs/core/inode_node.h"
#include "fs/core/setattr.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/ops/ops.h"

/* One of the two numberings: that of FS_IOC_GETFLAGS, or that of struct fsxattr. */
struct numbering {
    uint32_t nodump, noatime;
};

static int set_flags(fuse_req_t req, struct inode *inode, struct numbering bits,
                     const struct fsxattr *wanted)
{
    if (wanted->fsx_xflags & ~(bits.nodump | bits.noatime) || wanted->fsx_extsize ||
        wanted->fsx_projid || wanted->fsx_cowextsize)
        return -EOPNOTSUPP;
    /* Before Linux 5.13 nobody has checked this. */
    if (fuse_req_ctx(req)->uid && fuse_req_ctx(req)->uid != inode_attr(inode).uid)
        return -EPERM;
    const struct inode_change change = {
        .fields = CHANGE_FLAGS,
        .flags = (wanted->fsx_xflags & bits.nodump ? INODE_NODUMP : 0U) |
                 (wanted->fsx_xflags & bits.noatime ? INODE_NOATIME : 0U),
    };
    const struct request *const request = request_current();
    const int rc = inode_change(request->session->fs, inode, &change, NULL);
    /* The kernel does not expect a new ctime. */
    attribute_cache_expire(request->session, inode);
    return rc;
}

static void op_ioctl(fuse_req_t req, fuse_ino_t id, unsigned command, void *argument,
                     struct fuse_file_info *file, unsigned how, const void *in, size_t in_size,
                     size_t out_size)
{
    (void)argument, (void)file, (void)how;
    const struct session *const session = fuse_req_userdata(req);
    const bool plain = command == FS_IOC_GETFLAGS || command == FS_IOC_SETFLAGS;
    if (!plain && command != FS_IOC_FSGETXATTR && command != FS_IOC_FSSETXATTR) {
        if (session->control.ioctl)
            session->control.ioctl(session->control.context, req, command, in);
        else
            request_reply(req, -ENOTTY);
        return;
    }

    struct inode *const inode = session_inode(session, id);

    const struct numbering bits = plain ? (struct numbering){FS_NODUMP_FL, FS_NOATIME_FL}
                                        : (struct numbering){FS_XFLAG_NODUMP, FS_XFLAG_NOATIME};
    /* The plain form is this structure's first field alone. */
    struct fsxattr value = {0};
    const size_t size = plain ? sizeof value.fsx_xflags : sizeof value;
    int rc = 0;
    if (in_size) {
        memcpy(&value, in, MIN(in_size, size));
        rc = set_flags(req, inode, bits, &value);
    } else {
        const unsigned flags = inode_user_flags(inode);
        value.fsx_xflags =
            (flags & INODE_NODUMP ? bits.nodump : 0) | (flags & INODE_NOATIME ? bits.noatime : 0);
    }
    if (rc)
        fuse_reply_err(req, -rc);
    else
        fuse_reply_ioctl(req, 0, &value, MIN(out_size, size));
}

void ops_add_ioctl(struct fuse_lowlevel_ops *ops)
{
    ops->ioctl = op_ioctl;
}
