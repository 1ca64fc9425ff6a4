#include <errno.h>
#include <stdlib.h>

#include "fs/archive/load/extractor.h"
#include "fs/archive/progress.h"
#include "fs/control/commands/commands.h"
#include "fs/control/graft.h"
#include "fs/core/export.h"
#include "fs/core/observer.h"
#include "fs/core/super.h"
#include "fs/snapshot/stage.h"

/* The memory for a step that needs no quota. Only a very long path takes more. */
#define USUAL_STEP ((size_t)2 * ARCHIVE_CHUNK)

struct loading {
    struct call *call;
    struct extractor extractor;
    uint64_t charged; /* to size=, for the default ACLs that the extractor keeps until the end */
    char *parts;      /* a step's name and bytes, each followed by a NUL */
    size_t capacity;
};

/* Each load could otherwise hold as much as the mount, for as long as its client liked. */
static int charge_default_acls(struct loading *loading)
{
    const uint64_t kept = loading->extractor.default_acls;
    if (kept > loading->charged) {
        if (!counter_charge(&loading->extractor.fs->store.space, kept - loading->charged, 0))
            return -ENOSPC;
        loading->charged = kept;
    }
    return 0;
}

/* The first long step counts the longest name and bytes, and the extractor's copy of a path. */
static int make_room(struct loading *loading, size_t size)
{
    struct call *const call = loading->call;
    if (size > USUAL_STEP && !call->context_bytes) {
        const int rc = call_take_turn(call);
        if (rc)
            return rc;
        call->context_bytes = (size_t)3 * STEP_PART_MAX;
        call_end_turn(call);
    }
    if (size > loading->capacity) {
        free(loading->parts);
        loading->parts = malloc(loading->capacity = size);
    }
    return loading->parts ? 0 : -ENOMEM;
}

static int receive_step(struct loading *loading, struct step *step)
{
    int rc = charge_default_acls(loading);
    if (rc || (rc = call_read(loading->call, step, sizeof *step)))
        return rc;
    if (step->name_length > STEP_PART_MAX || step->length > STEP_PART_MAX)
        return -EPROTO;
    const size_t length = (size_t)step->length;
    if ((rc = make_room(loading, step->name_length + length + 2)))
        return rc;
    char *const bytes = loading->parts + step->name_length + 1;
    bytes[-1] = bytes[length] = '\0';
    rc = call_read(loading->call, loading->parts, step->name_length);
    return rc ? rc : call_read(loading->call, bytes, length);
}

static int fill(struct call *call, struct inode *top)
{
    struct loading loading = {call, .extractor = {.fs = call->session->fs,
                                                  .top = top,
                                                  .source = call->destination.source,
                                                  .error = &call->error}};
    struct extractor *const extractor = &loading.extractor;
    int rc = extractor_open(extractor);
    if (rc)
        return rc;
    extractor->identity.uid = call->actor.uid;
    extractor->identity.gid = call->actor.gid;
    extractor->identity.real_root &= !call->actor.uid && call->numbers[0];
    for (struct step step = {0}; !rc && step.kind != STEP_END;)
        if (!(rc = receive_step(&loading, &step)))
            rc = extractor_apply(extractor, &step, loading.parts,
                                 loading.parts + step.name_length + 1);
    if (rc)
        (void)extractor_fail(extractor, rc);
    free(loading.parts);
    call->context_bytes = 0;
    counter_release(&extractor->fs->store.space, loading.charged);
    return extractor_close(extractor, rc);
}

int control_do_load(struct call *call)
{
    struct fs *const fs = call->session->fs;
    int rc = *call->destination.name ? graft_aim(call, S_IFDIR) : -EINVAL;
    if (!rc)
        rc = mailbox_send(&call->mailbox, PACKET_FEED, NULL, NULL, 0);
    struct inode *top;
    struct inode *stage;
    if (!rc && !(rc = stage_directory(fs, name_of(call->destination.name), call->actor.uid,
                                      call->actor.gid, &top, &stage))) {
        observer_mute();
        rc = fill(call, top);
        observer_unmute();
        if (rc)
            stage_free(fs, stage);
    }
    if (rc == -ENOSPC)
        fs_note_refusal(fs);
    return rc ? rc : graft_stage(call, stage);
}
