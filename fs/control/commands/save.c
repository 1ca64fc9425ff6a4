#include <errno.h>

#include "fs/control/commands/commands.h"

static bool report(void *context, uint64_t done, uint64_t total)
{
    const struct call *const call = context;
    return !call_is_stopping(call) &&
           !stream_send(call->stream, &(struct frame){FRAME_PROGRESS, 0, {done, total}, 0}, NULL,
                        -1);
}

int control_do_save(struct call *call)
{
    if (call->fd < 0 || call->frame.numbers[0] > COMPRESSION_BZIP2)
        return -EINVAL;
    return save_stream(call->session->fs, call->fd, (enum compression)call->frame.numbers[0],
                       &(struct meter){report, call}, NULL, &call->error);
}

int control_do_save_target(struct call *call)
{
    struct session *const session = call->session;
    if (!call->daemon->save)
        return 0;

    rwlock_lock(&call->daemon->saving);
    const int rc =
        target_save(call->daemon->save, session->fs, &(struct meter){report, call}, &call->error);
    rwlock_unlock(&call->daemon->saving);
    return rc;
}
