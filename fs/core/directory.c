#include "fs/core/directory.h"

#include <errno.h>
#include <limits.h>

int directory_check_name(const struct inode *dir, struct name name)
{
    if (!inode_is_dir(dir))
        return -ENOTDIR;
    return name.length > NAME_LENGTH_MAX ? -ENAMETOOLONG : 0;
}

bool directory_is_news(const struct fs *fs, const struct dentry *entry)
{
    return entry && atomic_load(&entry->mark) && atomic_load(&fs->mounted);
}

int directory_begin_add(struct fs *fs, struct inode *dir, struct name name, struct node_attr *attr,
                        struct dentry **entry)
{
    int rc = directory_check_name(dir, name);
    if (rc)
        return rc;

    inode_lock(dir, attr);
    const struct dentry *const existing = dcache_find(&fs->tree, &dir->node, name);
    if (existing)
        rc = directory_is_news(fs, existing) ? -ESTALE : -EEXIST;
    else if (!attr->nlink)
        rc = -ENOENT;
    else if (!(*entry = dcache_prepare(&fs->tree, &dir->node, name)))
        rc = -ENOMEM;
    if (rc)
        inode_unlock(dir);
    return rc;
}

void directory_end_add(struct fs *fs, struct inode *dir, struct node_attr *attr,
                       struct dentry *entry, struct inode *inode)
{
    if (inode) {
        attr->nlink += inode_is_dir(inode);
        dcache_insert(&dir->node, entry, &inode->node);
        inode_commit(fs, dir, attr, STAMP_MTIME);
    } else {
        dcache_entry_discard(&fs->tree, entry);
    }
    inode_unlock(dir);
}

static int check_creation(const struct creation *what)
{
    switch (what->mode & S_IFMT) {
    case S_IFLNK:
        if (!*what->target)
            return -ENOENT;
        return strnlen(what->target, PATH_MAX) == PATH_MAX ? -ENAMETOOLONG : 0;
    case S_IFREG:
    case S_IFDIR:
    case S_IFCHR:
    case S_IFBLK:
    case S_IFIFO:
    case S_IFSOCK:
        return 0;
    default:
        return -EINVAL;
    }
}

int directory_make_inode(struct fs *fs, const struct inode *dir, const struct node_attr *dir_attr,
                         const struct creation *what, struct inode **out)
{
    rwlock_assert_held(&dir->node.lock);
    int rc = check_creation(what);
    if (rc)
        return rc;

    const bool symlink = S_ISLNK(what->mode);
    struct node_attr attr = {
        .mode = symlink ? S_IFLNK | ACCESSPERMS : what->mode & (S_IFMT | ALLPERMS),
        .nlink = S_ISDIR(what->mode) ? 2 : 1,
        .uid = what->uid,
        .gid = dir_attr->mode & S_ISGID ? dir_attr->gid : what->gid,
        .rdev = S_ISCHR(what->mode) || S_ISBLK(what->mode) ? what->rdev : 0,
    };
    if (S_ISDIR(what->mode))
        attr.mode |= dir_attr->mode & S_ISGID;
    attr_stamp(fs, &attr, STAMP_ATIME | STAMP_MTIME | STAMP_CTIME);

    struct xattr *acls = NULL;
    if (!symlink && (rc = xattrs_inherit(fs, dir->xattrs, what->umask, &attr.mode, &acls)))
        return rc;
    rc = inode_new(fs, &attr, 0, symlink ? what->target : NULL, 0, out);
    if (rc) {
        xattrs_free(fs, acls);
        return rc;
    }
    (*out)->xattrs = acls;
    inode_set_user_flags(*out, dir->flags);
    return 0;
}

void directory_drop_link(struct fs *fs, struct inode *inode)
{
    struct node_attr attr = inode_attr(inode);
    if (inode_is_dir(inode) || attr.nlink == 1) {
        inode_orphan(fs, inode, &attr);
    } else {
        attr.nlink--;
        counter_release(&fs->inodes, 1);
    }
    inode_commit(fs, inode, &attr, 0);
}
