#include "fs/control/call.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/thread.h"
#include "fs/core/known.h"
#include "fs/crash/crash.h"
#include "fs/fuse/notifier.h"

#define BARRIER_NS NSEC_PER_SEC
#define ERRNO_MAX 133
#define SCOPE_BYTES_MAX ((uint64_t)1 << 20)

void call_end_turn(struct call *call)
{
    const struct actor *const actor = &call->actor;
    quota_hold(&call->share, call->context_bytes + call->scope.count + call->result.count +
                                 call->invalidations.count + call->paths.coded.count +
                                 call->directories.count * sizeof(uintptr_t) +
                                 actor->groups.count * sizeof(gid_t) + map_bytes(&actor->covered) +
                                 actor->where.count);
}

int call_read(void *context, void *bytes, size_t length)
{
    struct call *const call = context;
    for (size_t done = 0; done < length;) {
        if (!call->input || call->input_read == call->input->packet.length) {
            mailbox_discard(&call->mailbox, call->input);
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

int call_read_scope(struct call *call)
{
    const uint64_t size = call->numbers[1];
    if (size > SCOPE_BYTES_MAX)
        return error_set(&call->error, -E2BIG, "the paths are over 1 MiB long in all");
    if (!size)
        return 0;
    char *const paths = array_grow(&call->scope, 1, size);
    call_end_turn(call);
    int rc = paths ? mailbox_send(&call->mailbox, PACKET_FEED, NULL, NULL, 0) : -ENOMEM;
    if (!rc && !(rc = call_read(call, paths, size)) && paths[size - 1])
        rc = -EPROTO;
    return rc;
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
    mailbox_discard(&call->mailbox, letter);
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

/* Drops a directory's cached listing too. A file keeps its pages, since only its names changed. */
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

int call_drop_pages(struct call *call, const struct invalidator *invalidator)
{
    return known_visit_files(call->session->fs, invalidator->stale_pages, invalidator->context);
}

static void note_rollback(void *context, const struct plan *plan)
{
    const struct call *const call = context;
    crash_forget(call->session->crash, plan);
}

static int note_path(void *context, struct inode *dir, const char *path)
{
    struct call *const call = context;
    if (array_push(&call->directories, &(uintptr_t){(uintptr_t)dir}, sizeof(uintptr_t)))
        return -ENOMEM;
    return path_list_add(&call->paths, 0, path);
}

struct shortening {
    struct map locked;
    const uintptr_t *directory; /* that of the next path */
    struct path_list kept;
};

static int keep_unless_locked(void *context, char tag, const char *path)
{
    struct shortening *const shortening = context;
    const uintptr_t directory = *shortening->directory++;
    return directory && map_number(&shortening->locked, directory)
               ? 0
               : path_list_add(&shortening->kept, tag, path);
}

/*
 * Takes out of the barrier each directory in which a name was just invalidated, since that already
 * waited for the directory's lock. This holds only for a name that the kernel had cached: for any
 * other, some kernels return without taking the lock.
 */
static void shorten_barrier(struct call *call)
{
    struct shortening shortening = {.directory = call->directories.items};
    invalidation_list_locked(&call->invalidations, &shortening.locked);
    const struct array *const coded = &call->paths.coded;
    if (path_list_each(coded->bytes, coded->count, keep_unless_locked, &shortening)) {
        path_list_free(&shortening.kept);
    } else {
        path_list_free(&call->paths);
        call->paths = shortening.kept;
    }
    map_free(&shortening.locked);
}

/*
 * A reply from before the change may reach the kernel's cache after the invalidation that should
 * have removed it. So the client waits for the system calls in the changed directories (the
 * barrier), and the invalidations are sent again. They are also sent if the client is slow or gone,
 * so that other processes do not keep a stale cache.
 */
static int send_again(struct call *call)
{
    shorten_barrier(call);
    if (call->paths.coded.count && !call_ask_for(call, PACKET_BARRIER, &call->paths.coded) &&
        call_await_done(call, thread_clock() + BARRIER_NS) == -ETIMEDOUT) {
        (void)notifier_send(call->session, &call->invalidations);
        (void)call_await_done(call, MAILBOX_FOREVER);
    }
    return notifier_send(call->session, &call->invalidations);
}

int call_publish(struct call *call, int (*change)(struct call *, const struct invalidator *))
{
    int rc = notifier_check(call->session, &call->error);
    if (rc || (rc = call_take_turn(call)))
        return rc;

    const struct invalidator invalidator = {note_name, note_inode, note_path,
                                            call,      note_pages, note_rollback};
    rwlock_lock(&call->daemon->publishing);
    rc = mailbox_is_cancelled(&call->mailbox) ? -ECANCELED : change(call, &invalidator);
    call_end_turn(call);
    if (!rc)
        rc = notifier_send(call->session, &call->invalidations);
    rwlock_unlock(&call->daemon->publishing);
    if (!rc && call->invalidations.count)
        rc = send_again(call);
    invalidation_free(call->session->fs, &call->invalidations);
    path_list_free(&call->paths);
    array_free(&call->directories);
    return rc;
}

void call_finish(struct call *call, int rc)
{
    if (call->mailbox.closed)
        return;
    call_end_turn(call);
    if (!rc)
        rc = call_write(call, call->result.bytes, call->result.count);
    array_free(&call->result);
    array_free(&call->scope);

    const struct array *const where = &call->actor.where;
    const bool placed = where->count && !where->failed;
    const char *const text = !rc ? "" : placed ? where->bytes : call->error.text;
    struct packet *const result = &call->mailbox.result;
    result->type = PACKET_RESULT;
    result->code = rc;
    result->numbers[0] = placed;
    result->length = (uint32_t)MIN(strlen(text), PACKET_BYTES - 1);
    memcpy(result->bytes, text, result->length);
    actor_free(&call->actor);
    call_end_turn(call);
    mailbox_close(&call->mailbox);
}
