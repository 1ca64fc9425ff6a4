#include "fs/core/observer.h"

#include <errno.h>

#include "fs/core/file.h"
#include "fs/core/names.h"
#include "fs/core/setattr.h"
#include "fs/core/xattr.h"

int operation_perform(struct fs *fs, const struct operation *operation)
{
    const struct operation op = *operation;
    switch (op.kind) {
    case OPERATION_CREATE:
        return names_create(fs, op.dir, op.name, op.creation, op.out);
    case OPERATION_TMPFILE:
        return names_tmpfile(fs, op.dir, op.creation, op.out);
    case OPERATION_LINK:
        return names_link(fs, op.dir, op.name, op.inode);
    case OPERATION_UNLINK:
        return names_unlink(fs, op.dir, op.name);
    case OPERATION_RMDIR:
        return names_rmdir(fs, op.dir, op.name);
    case OPERATION_RENAME:
        return names_rename(fs, op.renaming);
    case OPERATION_SETATTR:
        return inode_change(fs, op.inode, op.change, op.progress);
    case OPERATION_SETXATTR:
        return xattr_set(fs, op.inode, op.xattr, op.bytes, op.length, op.flags);
    case OPERATION_WRITE:
        return file_write(fs, op.inode, op.bytes, op.length, op.offset, op.progress);
    case OPERATION_COPY:
        return file_copy(fs, *op.source, (struct file_range){op.inode, op.offset}, op.length,
                         op.progress);
    case OPERATION_ALLOCATE:
        return file_allocate(fs, op.inode, op.flags, op.offset, op.length, op.progress);
    }
    return -EINVAL;
}
