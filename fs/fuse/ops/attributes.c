/* Requests about an inode's attributes, and about the filesystem. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "fs/core/inode.h"
#include "fs/core/setattr.h"
#include "fs/core/xattr.h"
#include "fs/fuse/acl_mode.h"
#include "fs/fuse/attribute_cache.h"
#include "fs/fuse/ops/ops.h"
#include "fs/fuse/ops/setid.h"
#include "fs/fuse/writeback.h"

double ops_attributes(const struct request *request, struct inode *inode, struct stat *out)
{
    const double seconds = attribute_cache_fill(request, inode, out);
    return writeback_amend(request, inode, out) ? seconds : 0;
}

static void reply_attributes(fuse_req_t req, struct inode *inode)
{
    struct stat attributes;
    const double seconds = ops_attributes(request_current(), inode, &attributes);
    fuse_reply_attr(req, &attributes, seconds);
}

static struct statx_timestamp timestamp_of(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

void ops_statx(struct request *request)
{
    const struct session *const session = request->session;
    struct inode *const inode = request->claimed[0];
    struct stat is;
    const double seconds = ops_attributes(request, inode, &is);
    /* struct fuse_statx_out, whose body has the layout of statx(2)'s. */
    struct {
        uint64_t valid_seconds, unused[3];
        struct statx body;
    } reply = {(uint64_t)seconds,
               {0},
               {
                   .stx_mask = STATX_BASIC_STATS | STATX_BTIME,
                   .stx_blksize = (uint32_t)is.st_blksize,
                   .stx_nlink = (uint32_t)is.st_nlink,
                   .stx_uid = is.st_uid,
                   .stx_gid = is.st_gid,
                   .stx_mode = (uint16_t)is.st_mode,
                   .stx_ino = is.st_ino,
                   .stx_size = (uint64_t)is.st_size,
                   .stx_blocks = (uint64_t)is.st_blocks,
                   .stx_atime = timestamp_of(is.st_atim),
                   .stx_btime = timestamp_of(inode_birth(inode)),
                   .stx_ctime = timestamp_of(is.st_ctim),
                   .stx_mtime = timestamp_of(is.st_mtim),
                   .stx_rdev_major = major(is.st_rdev),
                   .stx_rdev_minor = minor(is.st_rdev),
               }};
    const uid_t caller = request->in->uid;
    const bool refused = session->config.allow_root && caller && caller != session->owner;

    request_send(request, refused ? -EACCES : 0, &(struct iovec){&reply, sizeof reply}, !refused);
}

static void op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)file;
    struct inode *const inode = session_inode(fuse_req_userdata(req), id);
    const int rc = writeback_refusal(request_current(), inode);
    if (rc)
        request_reply(req, rc);
    else
        reply_attributes(req, inode);
}

static void op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int valid,
                       struct fuse_file_info *file)
{
    (void)file;
    struct request *const request = request_current();
    struct inode *const inode = session_inode(request->session, id);
    const struct session_control *const control = &request->session->control;
    if (!(valid & ~FUSE_SET_ATTR_CTIME) && control->expecting &&
        control->takes_write_check(control->context, request->in)) {
        reply_attributes(req, inode);
        return;
    }

    const struct timespec now = {.tv_nsec = UTIME_NOW};
    struct inode_change change = {
        .fields = (valid & FUSE_SET_ATTR_MODE ? CHANGE_MODE : 0U) |
                  (valid & FUSE_SET_ATTR_UID ? CHANGE_UID : 0U) |
                  (valid & FUSE_SET_ATTR_GID ? CHANGE_GID : 0U) |
                  (valid & FUSE_SET_ATTR_SIZE ? CHANGE_SIZE : 0U) |
                  (valid & FUSE_SET_ATTR_ATIME ? CHANGE_ATIME : 0U) |
                  (valid & FUSE_SET_ATTR_MTIME ? CHANGE_MTIME : 0U) |
                  (valid & FUSE_SET_ATTR_CTIME ? CHANGE_CTIME : 0U) | setid_drops(req, inode),
        .mode = wanted->st_mode,
        .uid = wanted->st_uid,
        .gid = wanted->st_gid,
        .size = (uint64_t)wanted->st_size,
        .atime = valid & FUSE_SET_ATTR_ATIME_NOW ? now : wanted->st_atim,
        .mtime = valid & FUSE_SET_ATTR_MTIME_NOW ? now : wanted->st_mtim,
        .ctime = wanted->st_ctim,
    };
    writeback_amend_change(request, inode, &change);

    int rc = request->failure;
    if (!rc)
        rc = inode_change(request->session->fs, inode, &change, &request->progress);
    if (rc) {
        request_reply(req, rc);
        return;
    }
    writeback_note_setattr(request, inode);
    reply_attributes(req, inode);
}

/* size is what the caller has room for; 0 asks for the length alone. */
static void reply_xattr(fuse_req_t req, ssize_t length, size_t size)
{
    if (length < 0)
        fuse_reply_err(req, (int)-length);
    else if (size)
        fuse_reply_buf(req, request_current()->scratch, (size_t)length);
    else
        fuse_reply_xattr(req, (size_t)length);
}

static void op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size)
{
    struct inode *const inode = session_inode(fuse_req_userdata(req), id);
    own_mount_hear(&request_current()->session->mount, name);
    writeback_note_getxattr(request_current(), inode, name, size);
    reply_xattr(req, xattr_get(inode, name, request_current()->scratch, MIN(size, TRANSFER_MAX)),
                size);
}

static void op_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
    struct inode *const inode = session_inode(fuse_req_userdata(req), id);
    const bool privileged = !fuse_req_ctx(req)->uid;
    reply_xattr(req,
                xattr_list(inode, privileged, request_current()->scratch, MIN(size, TRANSFER_MAX)),
                size);
}

static void op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    const struct session *const session = fuse_req_userdata(req);
    struct inode *const inode = session_inode(session, id);
    const bool sets_mode = !strcmp(name, XATTR_ACL_ACCESS);
    const mode_t old_mode = inode_mode(inode);
    if (sets_mode)
        flags = setid_group_is_unearned(req, inode) ? XATTR_DROP_SETGID : 0;
    const int rc = xattr_set(session->fs, inode, name, value, size, flags);
    if (sets_mode && !rc)
        acl_mode_answer(req, old_mode);
    else
        request_reply(req, rc);
}

static void op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
    const struct session *const session = fuse_req_userdata(req);
    request_reply(req, xattr_remove(session->fs, session_inode(session, id), name));
}

static void op_statfs(fuse_req_t req, fuse_ino_t id)
{
    (void)id;
    struct request *const request = request_current();
    struct session *const session = request->session;
    /* umount(8) asks this first. It is the only warning before the kernel drops its queue. */
    if (session->config.outlasts && session->mapped_begun != session->mapped_drained &&
        !drain_step(session, &request->drain)) {
        request_wait(req, WAIT_RETRY);
        return;
    }
    struct statvfs usage;
    fs_statfs(session->fs, &usage);
    fuse_reply_statfs(req, &usage);
}

void ops_add_attributes(struct fuse_lowlevel_ops *ops)
{
    ops->getattr = op_getattr;
    ops->setattr = op_setattr;
    ops->statfs = op_statfs;
}

void ops_add_xattrs(struct fuse_lowlevel_ops *ops)
{
    ops->getxattr = op_getxattr;
    ops->listxattr = op_listxattr;
    ops->setxattr = op_setxattr;
    ops->removexattr = op_removexattr;
}
