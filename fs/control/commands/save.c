#include <errno.h>

#include "fs/control/commands/commands.h"

static bool report(void *context, uint64_t done, uint64_t total)
{
    struct call *const call = context;
    return !mailbox_is_cancelled(&call->mailbox) &&
           !mailbox_send(&call->mailbox, PACKET_PROGRESS, (uint64_t[]){done, total}, NULL, 0);
}

/* A client that is stopped must not hold up a save that others wait for. */
static bool report_if_heard(void *context, uint64_t done, uint64_t total)
{
    struct mailbox *const mailbox = &((struct call *)context)->mailbox;
    pthread_mutex_lock(&mailbox->lock);
    const bool unheard = mailbox->out.count;
    pthread_mutex_unlock(&mailbox->lock);
    return unheard ? !mailbox_is_cancelled(mailbox) : report(context, done, total);
}

int control_do_save(struct call *call)
{
    if (call->numbers[0] > COMPRESSION_BZIP2)
        return -EINVAL;
    struct save save = {.fs = call->session->fs,
                        .top = call->inode,
                        .actor = &call->actor,
                        .meter = &(struct meter){report, call},
                        .sink = &(struct sink){call_write, call},
                        .compression = (enum compression)call->numbers[0]};
    return save_stream(&save, &call->error);
}

int control_do_withhold(struct call *call)
{
    if (call->daemon->save)
        target_withhold(call->daemon->save, call->numbers[0]);
    return 0;
}

int control_do_save_target(struct call *call)
{
    struct session *const session = call->session;
    if (!call->daemon->save)
        return 0;

    rwlock_lock(&call->daemon->saving);
    const int rc = target_save(call->daemon->save, session->fs,
                               &(struct meter){report_if_heard, call}, &call->error);
    rwlock_unlock(&call->daemon->saving);
    return rc == -EPERM ? -EACCES : rc; /* EPERM tells the client that it is not the owner */
}
