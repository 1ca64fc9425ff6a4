/* FSYNC, FSYNCDIR and FLUSH, for a mount with crash=. Any other leaves libfuse to refuse them,
 * once. */
#include <fcntl.h>

#include "fs/core/inode_node.h"
#include "fs/crash/durable.h"
#include "fs/fuse/ops/ops.h"

static void op_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    (void)file;
    const struct request *const request = request_current();
    crash_flush(request->session->crash, session_inode(request->session, id),
                data_only ? FLUSH_DATA : FLUSH_ALL, request->in->pid);
    request_reply(req, 0);
}

/* This only keeps the kernel asking, so that a fault rule can fail a later close(2). */
static void op_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id, (void)file;
    request_reply(req, 0);
}

/*
 * The kernel follows a synchronous write with an FSYNC that names no range, except for a direct
 * write that was submitted asynchronously. Nothing tells the two kinds of direct write apart.
 */
void ops_sync_write(const struct request *request, uint64_t offset, int flags)
{
    struct crash *const crash = request->session->crash;
    struct inode *const inode = session_inode(request->session, request->in->nodeid);
    const struct crash_range range = {offset, offset + request->progress.done};
    if (!crash || !(flags & O_DSYNC) || !request->progress.done)
        return;
    if (flags & O_DIRECT)
        crash_flush_range(crash, inode, (flags & O_SYNC) == O_SYNC ? FLUSH_ALL : FLUSH_DATA, range);
    else
        crash_announce(crash, request->in->pid, inode_node(inode)->ino, range);
}

void ops_add_fsync(struct fuse_lowlevel_ops *ops)
{
    ops->fsync = ops->fsyncdir = op_fsync;
    ops->flush = op_flush;
}
