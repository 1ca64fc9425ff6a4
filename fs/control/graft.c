#include "fs/control/graft.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/host/host.h"
#include "base/thread.h"
#include "fs/core/names.h"
#include "fs/snapshot/stage.h"

/* The name is random, so that it is unused, and so that callers with pid 0 can be told apart. */
static int await_probe(struct call *call, mode_t type)
{
    char entry[1 + sizeof call->probe] = {(char)IFTODT(type)};
    (void)snprintf(entry + 1, sizeof call->probe, ".rcufs-%" PRIx64, host_random());

    pthread_mutex_lock(&call->daemon->lock);
    memcpy(call->probe, entry + 1, sizeof call->probe);
    call->session->control.expecting++;
    pthread_mutex_unlock(&call->daemon->lock);

    int rc = mailbox_send(&call->mailbox, PACKET_PROBE, NULL, entry, strlen(entry) + 1);
    if (!rc)
        rc = call_await_done(call, MAILBOX_FOREVER);

    MUTEX_GUARD(&call->daemon->lock);
    if (!rc && *call->probe)
        rc = -EACCES;
    *call->probe = '\0';
    call->session->control.expecting--;
    return rc;
}

int graft_aim(struct call *call, mode_t type)
{
    struct control_destination *const destination = &call->destination;
    destination->name[sizeof destination->name - 1] = '\0';
    destination->source[sizeof destination->source - 1] = '\0';
    if (*destination->name && !name_is_component(name_of(destination->name)))
        return -EINVAL;
    if (destination->inherits_group)
        call->actor.gid = destination->gid;
    return await_probe(call, type);
}

int graft_take_entry(struct call *call, struct inode *dir, const char *name, mode_t type,
                     struct inode **out)
{
    struct fs *const fs = call->session->fs;
    if (!call->stage && !*call->probe)
        return -ENODATA;
    struct stat place;
    inode_stat(dir, &place);
    if (place.st_ino != call->destination.ino)
        return -ENODATA;
    /* The group that the copies have inherited is only the client's claim, so check it. */
    const bool has_group = place.st_mode & S_ISGID && place.st_gid == call->destination.gid;
    int rc = call->destination.inherits_group && !has_group ? -EPERM : 0;
    if (!strcmp(name, call->probe)) {
        if (!rc)
            *call->probe = '\0';
        return rc ? rc : -PROBE_SEEN;
    }

    if (!call->stage || names_lookup(fs, call->stage, name_of(name), out))
        return -ENODATA;
    if ((inode_mode(*out) & S_IFMT) != type)
        rc = -ENODATA;
    if (rc || (rc = stage_graft(fs, call->stage, dir, name_of(name))))
        inode_put(fs, *out);
    return rc;
}

static bool list_entry(void *context, const struct listed *entry)
{
    if (entry->inode) {
        array_append(context, &(char){(char)IFTODT(entry->type)}, 1);
        array_append(context, entry->name.bytes, entry->name.length + 1);
    }
    return true;
}

static void expect(struct call *call, struct inode *stage)
{
    MUTEX_GUARD(&call->daemon->lock);
    call->stage = stage;
    call->session->control.expecting += stage ? 1U : -1U;
}

int graft_stage(struct call *call, struct inode *stage)
{
    AUTO(array_free) struct array entries = {0};
    (void)names_list(stage, 0, list_entry, &entries);
    call->context_bytes = entries.count;
    call_end_turn(call);
    expect(call, stage);
    int rc = entries.failed ? -ENOMEM : call_ask_for(call, PACKET_GRAFT, &entries);
    if (!rc)
        rc = call_await_done(call, MAILBOX_FOREVER);
    expect(call, NULL);

    array_cut(&entries, 0);
    (void)names_list(stage, 0, list_entry, &entries);
    if (!rc && entries.count)
        rc = -ESTALE;
    call->context_bytes = 0;
    stage_free(call->session->fs, stage);
    return rc;
}
