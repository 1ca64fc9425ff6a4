#include "fs/control/call.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/thread.h"
#include "fs/crash/crash.h"
#include "fs/fuse/notifier.h"

#define BARRIER_NS NSEC_PER_SEC
#define ERRNO_MAX 133

int call_read(void *context, void *bytes, size_t length)
{
    struct call *const call = context;
    for (size_t done = 0; done < length;) {
        if (!call->input || call->input_read == call->input->packet.length) {
            free(call->input);
            call->input_read = 0;
            const int rc = mailbox_receive(&call->mailbox, MAILBOX_FOREVER, &call->input);
            if (rc || call->input->packet.type != PACKET_INPUT)
                return rc ? rc : -EPROTO;
        }
        const size_t part = MIN(length - done, call->input->packet.length - call->input_read);
        memcpy((char *)bytes + done, call->input->packet.bytes + call->input_read, part);
        call->input_read += part;
        done += part;
    }
    return 0;
}

int call_write(void *context, const void *bytes, size_t length)
{
    struct call *const call = context;
    return length ? mailbox_send(&call->mailbox, PACKET_OUTPUT, NULL, bytes, length) : 0;
}

int call_await_done(struct call *call, uint64_t deadline)
{
    struct letter *letter;
    int rc = mailbox_receive(&call->mailbox, deadline, &letter);
    if (rc)
        return rc;
    rc = letter->packet.code;
    if (letter->packet.type != PACKET_DONE || rc > 0 || rc < -ERRNO_MAX)
        rc = -EPROTO;
    free(letter);
    return rc;
}

int call_ask_for(struct call *call, enum packet_type type, const struct array *list)
{
    const int rc = mailbox_send(&call->mailbox, PACKET_LIST, NULL, list->bytes, list->count);
    return rc ? rc : mailbox_send(&call->mailbox, type, NULL, NULL, 0);
}

static int note_name(void *context, struct inode *dir, struct name name)
{
    struct call *const call = context;
    return invalidation_add_name(&call->invalidations, dir, name);
}

/* A directory's pages are its listing. A file's stay: it has not changed, only lost its names. */
static int note_inode(void *context, struct inode *inode)
{
    struct call *const call = context;
    return invalidation_add_inode(&call->invalidations, inode, S_ISDIR(inode_mode(inode)));
}

static int note_pages(void *context, struct inode *inode)
{
    struct call *const call = context;
    return invalidation_add_inode(&call->invalidations, inode, true);
}

static void note_rollback(void *context)
{
    const struct call *const call = context;
    crash_forget(call->session->crash);
}

static int note_children(void *context, struct inode *dir, const char *path)
{
    struct call *const call = context;
    uintptr_t *const key = array_grow(&call->directories, sizeof *key, 1);
    if (!key)
        return -ENOMEM;
    *key = (uintptr_t)dir;
    return array_append(&call->paths, path, strlen(path) + 1);
}

static int note_path(void *context, const char *path)
{
    return note_children(context, NULL, path);
}

/* Dropping a name has waited for the callers in its directory, so the client need not. */
static void shorten_barrier(struct call *call)
{
    struct map locked = {0};
    invalidation_list_locked(&call->invalidations, &locked);
    const uintptr_t *key = call->directories.items;
    size_t kept = 0;
    for (size_t at = 0, size; at < call->paths.count; at += size, key++) {
        size = strlen(call->paths.bytes + at) + 1;
        if (!*key || !map_number(&locked, *key)) {
            memmove(call->paths.bytes + kept, call->paths.bytes + at, size);
            kept += size;
        }
    }
    call->paths.count = kept;
    map_free(&locked);
}

/*
 * A reply from before the change may not have been applied yet, and an invalidation cannot find
 * what is not there. So the client waits for those callers, and everything is sent again. A client
 * that is slow or gone must not leave the others with a stale cache.
 */
static int send_again(struct call *call)
{
    shorten_barrier(call);
    if (call->paths.count && !call_ask_for(call, PACKET_BARRIER, &call->paths) &&
        call_await_done(call, thread_clock() + BARRIER_NS) == -ETIMEDOUT) {
        (void)notifier_send(call->session, &call->invalidations);
        (void)call_await_done(call, MAILBOX_FOREVER);
    }
    return notifier_send(call->session, &call->invalidations);
}

int call_publish(struct call *call, int (*change)(struct call *, const struct invalidator *))
{
    int rc = notifier_check(call->session, &call->error);
    if (rc)
        return rc;

    const struct invalidator invalidator = {note_name,  note_inode,    note_path,    call,
                                            note_pages, note_rollback, note_children};
    rwlock_lock(&call->daemon->publishing);
    rc = mailbox_is_cancelled(&call->mailbox) ? -ECANCELED : change(call, &invalidator);
    if (!rc)
        rc = notifier_send(call->session, &call->invalidations);
    rwlock_unlock(&call->daemon->publishing);
    if (!rc && call->invalidations.count)
        rc = send_again(call);
    invalidation_free(call->session->fs, &call->invalidations);
    array_free(&call->paths);
    array_free(&call->directories);
    return rc;
}

void call_finish(struct call *call, int rc)
{
    if (call->mailbox.closed)
        return;
    if (!rc)
        rc = call_write(call, call->result.bytes, call->result.count);

    const struct array *const where = &call->actor.where;
    const bool placed = where->count && !where->failed;
    const char *const text = !rc ? "" : placed ? where->bytes : call->error.text;
    struct packet *const result = &call->mailbox.result;
    result->type = PACKET_RESULT;
    result->code = rc;
    result->numbers[0] = placed;
    result->length = (uint32_t)MIN(strlen(text), PACKET_BYTES - 1);
    memcpy(result->bytes, text, result->length);
    mailbox_close(&call->mailbox);
}
