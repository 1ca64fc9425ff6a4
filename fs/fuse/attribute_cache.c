#include "fs/fuse/attribute_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include "fs/core/export.h"
#include "fs/core/inode.h"

/* Whether the kernel might apply this reply although a later change has overtaken it. */
static bool may_outlast_change(const struct request *request, const struct inode *inode,
                               const struct stat *attributes)
{
    const bool checked = request->session->drops_late_replies;
    switch (request->type) {
    case FUSE_LOOKUP:
    case FUSE_READDIRPLUS:
        /* Unlinking another name evicts the inode, and with it the record of that change. */
        return !checked && !S_ISDIR(attributes->st_mode) && attributes->st_nlink > 1;
    case FUSE_SETATTR:
    case FUSE_LINK:
        /* The inode's lock keeps out every change but the writeback of a mapping. */
        return !(checked && request->type == FUSE_SETATTR) &&
               export_has_mark(inode, CACHE_MAYBE_MAPPED | CACHE_WROTE_BACK);
    default:
        return false;
    }
}

double attribute_cache_fill(const struct request *request, struct inode *inode, struct stat *out)
{
    const struct session *const session = request->session;
    export_note_reader(inode, request->in->pid);
    inode_stat(inode, out);

    /* Cached names and pages need no request, so only the kernel can keep others out. */
    if (session->config.allow_root && inode == fs_root(session->fs))
        out->st_mode &= ~(mode_t)(S_IRWXG | S_IRWXO);
    return may_outlast_change(request, inode, out) ? 0 : CACHE_SECONDS;
}

void attribute_cache_expire(const struct session *session, const struct inode *inode)
{
    const struct {
        struct fuse_out_header header;
        struct fuse_notify_inval_inode_out body;
    } message = {{sizeof message, FUSE_NOTIFY_INVAL_INODE, 0},
                 {.ino = session_node_id(session, inode), .off = -1}};
    (void)!write(session->connection, &message, sizeof message);
}

void attribute_cache_settle(const struct request *request, struct inode *inode, uint32_t thread)
{
    if (export_take_readers(inode, thread))
        attribute_cache_expire(request->session, inode);
}

void attribute_cache_settle_change(const struct request *request, int error)
{
    const struct fuse_write_in *const write = (const void *)(request->in + 1);
    struct inode *const *const claimed = request->claimed;
    const uint32_t thread = request->in->pid;

    /* A failed change has changed nothing, except that a hole may be partly punched. */
    if (error) {
        if (request->type == FUSE_FALLOCATE)
            attribute_cache_expire(request->session, claimed[0]);
        return;
    }

    switch (request->type) {
    case FUSE_SETATTR:
    case FUSE_COPY_FILE_RANGE:
        break; /* the kernel itself ignores older replies after these, and after a plain write */
    case FUSE_WRITE:
        /* These writes can be asynchronous, so even their own thread may be in stat(2) by now. */
        if (write->write_flags & FUSE_WRITE_CACHE || write->flags & O_DIRECT)
            attribute_cache_settle(request, claimed[0], 0);
        break;
    case FUSE_RENAME:
    case FUSE_RENAME2:
        attribute_cache_settle(request, claimed[1], thread);
        attribute_cache_settle(request, claimed[0], thread);
        break;
    case OPCODE_TMPFILE:
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
        break; /* no attribute has changed, so the kernel keeps the caller's copy too */
    default:
        attribute_cache_settle(request, claimed[0], thread);
    }
}
