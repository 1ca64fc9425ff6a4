/* FSYNC and FSYNCDIR, for a mount with crash=. Any other leaves libfuse to refuse them, once. */
#include "fs/crash/durable.h"
#include "fs/fuse/ops/ops.h"

static void op_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *file)
{
    (void)file;
    const struct session *const session = fuse_req_userdata(req);
    crash_flush(session->crash, session_inode(session, id), data_only ? FLUSH_DATA : FLUSH_ALL);
    request_reply(req, 0);
}

void ops_add_fsync(struct fuse_lowlevel_ops *ops)
{
    ops->fsync = ops->fsyncdir = op_fsync;
}
