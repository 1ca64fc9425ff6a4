#include "fs/control/call.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "fs/core/inode.h"
#include "fs/fuse/invalidation.h"

static int note_name(void *context, struct inode *dir, struct name name)
{
    struct call *const call = context;
    return invalidation_add_name(&call->invalidations, session_node_id(call->session, dir), name);
}

/* A directory's pages are its listing. A file's stay: it has not changed, only lost its names. */
static int note_inode(void *context, struct inode *inode)
{
    struct call *const call = context;
    struct stat attributes;
    inode_stat(inode, &attributes);
    return invalidation_add_inode(&call->invalidations, session_node_id(call->session, inode),
                                  S_ISDIR(attributes.st_mode));
}

static int note_pages(void *context, struct inode *inode)
{
    struct call *const call = context;
    return invalidation_add_inode(&call->invalidations, session_node_id(call->session, inode),
                                  true);
}

static void note_rollback(void *context)
{
    const struct call *const call = context;
    crash_forget(call->session->crash);
}

static int note_path(void *context, const char *path)
{
    struct call *const call = context;
    return array_append(&call->paths, path, strlen(path) + 1);
}

static int hand_over(struct call *call, int clone)
{
    const struct session *const session = call->session;
    const size_t length = call->invalidations.count;
    const struct frame frame = {FRAME_INVALIDATIONS, 0, {clone < 0}, length};
    const struct frame paths = {FRAME_PATHS, 0, {0}, call->paths.count};
    struct frame answer;

    int rc = stream_send(call->stream, &frame, call->invalidations.items,
                         clone < 0 ? session->connection : clone);
    if (!rc)
        rc = stream_send(call->stream, &paths, call->paths.items, -1);
    if (!rc)
        rc = stream_receive(call->stream, &answer, NULL);
    if (rc == -ECANCELED) {
        /* This lets the client's guard take over. */
        shutdown(call->stream.socket, SHUT_RDWR);
        return rc;
    }
    /* The client has failed. A stale cache is worse than the risk that invalidations.h describes.
     */
    return rc || answer.code
               ? invalidation_send(session->connection, call->invalidations.items, length)
               : 0;
}

bool call_is_stopping(const struct call *call)
{
    return poll(&(struct pollfd){call->stream.stop, POLLIN, 0}, 1, 0) > 0;
}

int call_publish(struct call *call, int (*change)(struct call *, const struct invalidator *))
{
    struct session *const session = call->session;
    const int clone = session_clone_connection(session);
    if (clone < 0 && !(session->kernel_flags & INIT_HAS_RESEND))
        return error_set(&call->error, -EOPNOTSUPP,
                         "before Linux 6.9 this needs a daemon that can open /dev/fuse");

    rwlock_lock(&call->daemon->publishing);
    const struct invalidator invalidator = {note_name, note_inode, note_path,
                                            call,      note_pages, note_rollback};
    int rc = call_is_stopping(call) ? -ECANCELED : change(call, &invalidator);
    if (!rc)
        rc = hand_over(call, clone);
    rwlock_unlock(&call->daemon->publishing);
    if (clone >= 0)
        close(clone);
    return rc;
}
