#include "fs/fuse/invalidation.h"

#include <errno.h>
#include <linux/fuse.h>
#include <unistd.h>

static int add(struct array *invalidations, int code, const void *body, size_t size,
               struct name name)
{
    const size_t length = sizeof(struct fuse_out_header) + size + name.length + !!name.length;
    char *const place = array_grow(invalidations, 1, length);
    if (!place)
        return -ENOMEM;

    const struct fuse_out_header header = {(uint32_t)length, code, 0};
    memcpy(mempcpy(mempcpy(place, &header, sizeof header), body, size), name.bytes, name.length);
    return 0;
}

int invalidation_add_name(struct array *invalidations, uint64_t dir_id, struct name name)
{
    const struct fuse_notify_inval_entry_out body = {.parent = dir_id,
                                                     .namelen = (uint32_t)name.length};
    return add(invalidations, FUSE_NOTIFY_INVAL_ENTRY, &body, sizeof body, name);
}

int invalidation_add_inode(struct array *invalidations, uint64_t id, bool with_pages)
{
    const struct fuse_notify_inval_inode_out body = {.ino = id, .off = with_pages ? 0 : -1};
    return add(invalidations, FUSE_NOTIFY_INVAL_INODE, &body, sizeof body, name_of(""));
}

int invalidation_send(int connection, char *invalidations, size_t length)
{
    struct fuse_out_header header;
    for (size_t at = 0; at + sizeof header <= length; at += header.len) {
        memcpy(&header, invalidations + at, sizeof header);
        if (header.len < sizeof header || header.len > length - at)
            return -EPROTO;
        if (header.unique)
            continue;

        if (write(connection, invalidations + at, header.len) < 0) {
            /* The kernel does not have it, or not yet. */
            if (errno != ENOENT && errno != ENOTDIR)
                return -errno;
        } else if (header.error == FUSE_NOTIFY_INVAL_ENTRY) {
            header.unique = 1;
            memcpy(invalidations + at, &header, sizeof header);
        }
    }
    return 0;
}
