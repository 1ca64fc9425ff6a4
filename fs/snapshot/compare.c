#include "fs/snapshot/compare.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "fs/core/file.h"

bool compare_has_xattr(const struct inode *inode, const struct xattr *wanted)
{
    const struct xattr *const found = *xattrs_find(&inode->xattrs, wanted->name);
    return found && found->size == wanted->size &&
           !memcmp(xattr_value(found), xattr_value(wanted), found->size);
}

bool compare_metadata(const struct inode *live, const struct inode *saved)
{
    const struct node_attr is = inode_attr(live);
    const struct node_attr was = inode_attr(saved);
    bool same = is.mode == was.mode && is.uid == was.uid && is.gid == was.gid &&
                inode_user_flags(live) == inode_user_flags(saved) &&
                xattrs_space(live->xattrs) == xattrs_space(saved->xattrs);
    for (const struct xattr *xattr = saved->xattrs; same && xattr; xattr = xattr->next)
        same = compare_has_xattr(live, xattr);
    return same;
}

bool compare_outline(const struct inode *live, const struct inode *saved)
{
    const struct node_attr is = inode_attr(live);
    const struct node_attr was = inode_attr(saved);
    return is.size == was.size && is.rdev == was.rdev &&
           is.seconds[NODE_MTIME] == was.seconds[NODE_MTIME] &&
           is.nanoseconds[NODE_MTIME] == was.nanoseconds[NODE_MTIME] &&
           !strcmp(live->target, saved->target);
}

/* Moves *number on to the first block that the two do not share. */
static bool next_unshared(const struct inode *live, const struct inode *saved, uint64_t *number)
{
    const uint64_t ends[] = {live->data.origin_end, saved->data.origin_end};
    const bool same = live->data.origin == saved->data.origin;
    const uint64_t alike = same ? MIN(ends[0], ends[1]) : 0;
    const uint64_t most = MAX(ends[0], ends[1]);
    for (;; ++*number) {
        const uint64_t first = MAX(*number, alike / BLOCK_BYTES);
        const uint64_t in_origins = alike < most && first * BLOCK_BYTES < most ? first : UINT64_MAX;
        uint64_t in_live = *number;
        uint64_t in_saved = *number;
        const struct block *const is = index_next(&live->data.index, &in_live);
        const struct block *const was = index_next(&saved->data.index, &in_saved);
        *number = MIN(in_origins, MIN(is ? in_live : UINT64_MAX, was ? in_saved : UINT64_MAX));
        if (*number == UINT64_MAX)
            return false;
        if (*number == in_origins || is != was || in_live != in_saved)
            return true;
    }
}

int compare_bytes(struct fs *fs, struct inode *live, struct inode *saved)
{
    char *const is = malloc((size_t)2 * BLOCK_BYTES);
    if (!is)
        return -ENOMEM;
    char *const was = is + BLOCK_BYTES;
    int rc = 1;
    for (uint64_t number = 0; rc == 1 && next_unshared(live, saved, &number); number++) {
        ssize_t length = file_read(fs, live, is, BLOCK_BYTES, number * BLOCK_BYTES);
        if (length >= 0)
            length = file_read(fs, saved, was, BLOCK_BYTES, number * BLOCK_BYTES);
        rc = length < 0 ? (int)length : !memcmp(is, was, (size_t)length);
    }
    free(is);
    return rc;
}
