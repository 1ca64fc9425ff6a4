#include "fs/core/setattr.h"

#include "fs/core/file.h"
#include "fs/core/inode_impl.h"
#include "fs/core/observer.h"

/* Returns the stamp that stands for UTIME_NOW, or sets the time and returns 0. */
static unsigned set_time(struct node_attr *attr, enum node_time which, struct timespec time)
{
    if (time.tv_nsec == UTIME_NOW)
        return 1U << which;
    attr_set_time(attr, which, time);
    return 0;
}

int inode_change(struct fs *fs, struct inode *inode, const struct inode_change *change,
                 struct progress *progress)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_SETATTR, .inode = inode,
                                                       .change = change, .progress = progress});

    const unsigned fields = change->fields;
    unsigned stamps = 0;

    RWLOCK_GUARD(&inode->node.lock);
    struct node_attr attr = inode_attr(inode);
    if (fields & CHANGE_SIZE) {
        const int rc = file_truncate(fs, inode, change->size, progress);
        if (rc)
            return rc;
        stamps = fields & CHANGE_MTIME ? 0 : STAMP_MTIME;
    }
    if (fields & CHANGE_MODE) {
        attr.mode = (attr.mode & S_IFMT) | (change->mode & ALLPERMS);
        xattrs_chmod(inode->xattrs, attr.mode);
    }
    if (fields & CHANGE_DROP_SETID)
        attr.mode &= ~(uint32_t)(attr.mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
    if (fields & CHANGE_DROP_SETGID)
        attr.mode &= ~(uint32_t)S_ISGID;
    if (fields & CHANGE_UID)
        attr.uid = change->uid;
    if (fields & CHANGE_GID)
        attr.gid = change->gid;
    if (fields & CHANGE_FLAGS)
        inode_set_user_flags(inode, change->flags);
    if (fields & CHANGE_ATIME)
        stamps |= set_time(&attr, NODE_ATIME, change->atime);
    if (fields & CHANGE_MTIME) {
        stamps |= set_time(&attr, NODE_MTIME, change->mtime);
        if (!(stamps & STAMP_MTIME))
            file_keep_mtime(inode);
    }
    if (fields & CHANGE_CTIME)
        stamps |= set_time(&attr, NODE_CTIME, change->ctime) | STAMP_NOT_CTIME;
    inode_commit(fs, inode, &attr, stamps);
    return 0;
}

int inode_change_waiting(struct fs *fs, struct inode *inode, const struct inode_change *change)
{
    struct progress progress = {0};
    int rc;
    do
        rc = inode_change(fs, inode, change, &progress);
    while (rc == -EWOULDWAIT && !(rc = file_wait(fs, &progress)));
    return rc;
}
