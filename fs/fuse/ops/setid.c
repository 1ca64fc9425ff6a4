#include "fs/fuse/ops/setid.h"

#include <linux/limits.h>
#include <sys/param.h>
#include <unistd.h>

#include "fs/core/export.h"
#include "fs/core/permission.h"
#include "fs/core/setattr.h"
#include "fs/fuse/attribute_cache.h"

/* A request carries one group; the others are read from /proc. */
static bool caller_is_in(void *req, uint32_t gid)
{
    if (fuse_req_ctx(req)->gid == gid)
        return true;

    const struct request *const request = request_current();
    if (!session_caller(request->session, request->in))
        return false;
    gid_t *const groups = (gid_t *)request->scratch;
    const int count = fuse_req_getgroups(req, NGROUPS_MAX, groups);
    for (int i = 0; i < MIN(count, NGROUPS_MAX); i++)
        if (groups[i] == gid)
            return true;
    return false;
}

bool setid_group_is_unearned(fuse_req_t req, const struct inode *inode)
{
    const struct node_attr attr = inode_attr(inode);
    return attr.mode & S_ISGID && fuse_req_ctx(req)->uid && !caller_is_in(req, attr.gid);
}

static bool caller_owns_or_writes(fuse_req_t req, struct inode *inode)
{
    const uid_t uid = fuse_req_ctx(req)->uid;
    return !uid || permission_allows(inode, &(struct acl_stranger){uid, caller_is_in, req}, W_OK);
}

static unsigned drops_for(fuse_req_t req, const struct inode *inode)
{
    const mode_t mode = inode_mode(inode);
    if (S_ISDIR(mode) || !(mode & (S_ISUID | S_ISGID)))
        return 0;
    return (mode & S_ISUID || (mode & S_ISGID && mode & S_IXGRP) ? CHANGE_DROP_SETID : 0U) |
           (setid_group_is_unearned(req, inode) ? CHANGE_DROP_SETGID : 0U);
}

/*
 * The kernel asks with a flag that libfuse hides or, before a write, a fallocate or a copy, with a
 * SETATTR that sets nothing. chown(-1, -1) sends that too, and nobody has checked who called it.
 */
unsigned setid_drops(fuse_req_t req, struct inode *inode)
{
    const struct fuse_setattr_in *const raw = (const void *)(request_current()->in + 1);
    const uint32_t incidental = FATTR_FH | FATTR_LOCKOWNER | FATTR_KILL_SUIDGID | FATTR_CTIME;
    const bool empty = !(raw->valid & ~incidental);
    if (!empty && !(raw->valid & FATTR_KILL_SUIDGID))
        return 0;

    const unsigned drops = drops_for(req, inode);
    return drops && empty && !caller_owns_or_writes(req, inode) ? 0 : drops;
}

void setid_before_write(fuse_req_t req, struct inode *inode)
{
    if (!fuse_req_ctx(req)->uid)
        return;
    const unsigned drops = drops_for(req, inode);
    if (!drops || caller_owns_or_writes(req, inode))
        return;

    /* exec goes by the kernel's cached mode. */
    const struct session *const session = fuse_req_userdata(req);
    (void)inode_change(session->fs, inode, &(struct inode_change){.fields = drops}, NULL);
    export_mark(inode, CACHE_NEW_MODE);
    attribute_cache_expire(session, inode);
}

/* From Linux 6.0 the kernel strips the bit itself, and it knows the caller's capabilities. */
mode_t setid_for_creation(fuse_req_t req, mode_t mode)
{
    const struct request *const request = request_current();
    if (S_ISDIR(mode) || (mode & (S_ISGID | S_IXGRP)) != (S_ISGID | S_IXGRP) ||
        request->session->greeting.words[1] >= MINOR_OF_LINUX_6_1)
        return mode;
    return setid_group_is_unearned(req, request->claimed[0]) ? mode & ~(mode_t)S_ISGID : mode;
}
