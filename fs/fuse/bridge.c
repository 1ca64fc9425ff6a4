#include "fs/fuse/bridge.h"

#include <errno.h>

#include "fs/fuse/ops/ops.h"

#define OLD_LIBFUSE (FUSE_VERSION < FUSE_MAKE_VERSION(3, 17))

void bridge_amend(const struct session *session, struct iovec *parts, int count)
{
    if (session->initialised || count != 2 ||
        parts[1].iov_len <= offsetof(struct fuse_init_out, congestion_threshold))
        return;
    struct fuse_init_out *const reply = parts[1].iov_base;
    if (OLD_LIBFUSE)
        reply->flags |= session->kernel_flags & (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2);
    /*
     * From Linux 7.0, syncfs(2) passes over dirty files while the connection counts as congested.
     * Every libfuse keeps this threshold below max_background.
     */
    reply->congestion_threshold = UINT16_MAX;
}

void bridge_translate(struct request *request)
{
    if (OLD_LIBFUSE && request->in->opcode == OPCODE_TMPFILE)
        request->in->opcode = FUSE_CREATE;
}

#if OLD_LIBFUSE

void bridge_negotiate(struct fuse_conn_info *connection, unsigned wanted)
{
    connection->want = connection->capable & wanted;
}

static void create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                   struct fuse_file_info *file)
{
    (void)name;
    if (request_current()->type == OPCODE_TMPFILE)
        ops_tmpfile(req, parent, mode, file);
    else
        fuse_reply_err(req, ENOSYS);
}

void bridge_add_tmpfile(struct fuse_lowlevel_ops *ops)
{
    ops->create = create;
}

#else

void bridge_negotiate(struct fuse_conn_info *connection, unsigned wanted)
{
    wanted |= FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_HANDLE_KILLPRIV_V2;
    connection->want_ext = connection->want = connection->capable & wanted;
    connection->no_interrupt = 1;
}

void bridge_add_tmpfile(struct fuse_lowlevel_ops *ops)
{
    ops->tmpfile = ops_tmpfile;
}

#endif
