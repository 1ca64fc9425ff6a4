#include "fs/archive/load/transfer.h"

#include <sys/param.h>

#include "fs/core/inode_impl.h"
#include "walk/subtree.h"

static int send_record(const struct sink *sink, struct transfer_record record, const void *first,
                       size_t first_length, const void *second, size_t second_length)
{
    record.length = (uint32_t)(first_length + second_length);
    int rc = sink->write(sink->context, &record, sizeof record);
    if (!rc)
        rc = sink->write(sink->context, first, first_length);
    return rc ? rc : sink->write(sink->context, second, second_length);
}

int transfer_data(const struct sink *sink, const struct inode *file, const char *bytes,
                  size_t length, uint64_t offset)
{
    int rc = 0;
    for (size_t done = 0; done < length && !rc; done += TRANSFER_BYTES_MAX) {
        const struct transfer_record record = {TRANSFER_DATA, .ino = file->node.ino,
                                               .offset = offset + done};
        rc = send_record(sink, record, bytes + done, MIN(length - done, TRANSFER_BYTES_MAX), "", 0);
    }
    return rc;
}

static int send_entry(const struct sink *sink, const struct inode *dir, const char *name,
                      const struct inode *inode)
{
    struct node_attr attr;
    node_attr_read(&inode->node, &attr);
    const struct transfer_record record = {
        .kind = TRANSFER_ENTRY,
        .ino = inode->node.ino,
        .parent = dir->node.ino,
        .size = attr.size,
        .mode = attr.mode,
        .uid = attr.uid,
        .gid = attr.gid,
        .rdev = attr.rdev,
        .atime = {attr.seconds[NODE_ATIME], attr.nanoseconds[NODE_ATIME]},
        .mtime = {attr.seconds[NODE_MTIME], attr.nanoseconds[NODE_MTIME]},
    };
    int rc =
        send_record(sink, record, name, strlen(name) + 1, inode->target, strlen(inode->target) + 1);
    for (const struct xattr *xattr = inode->xattrs; xattr && !rc; xattr = xattr->next)
        rc = send_record(sink, (struct transfer_record){TRANSFER_XATTR, .ino = record.ino},
                         xattr->name, xattr->name_size, xattr_value(xattr), xattr->size);
    return rc;
}

int transfer_tree(const struct sink *sink, struct fs *fs)
{
    struct subtree subtree = {0};
    struct inode *const top = fs_root(fs);
    int rc = send_entry(sink, top, "", top);
    if (!rc)
        rc = subtree_enter(&subtree, &top->node, top);
    void *dir;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&subtree, &dir));) {
        struct inode *const inode = inode_of(dentry_node(entry));
        if (!(rc = send_entry(sink, dir, entry->name, inode)) && inode_is_dir(inode))
            rc = subtree_enter(&subtree, &inode->node, inode);
    }
    subtree_end(&subtree);
    return rc ? rc
              : send_record(sink, (struct transfer_record){.kind = TRANSFER_END}, "", 0, "", 0);
}
