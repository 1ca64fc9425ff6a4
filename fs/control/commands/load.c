#include <errno.h>

#include "fs/archive/load/receiver.h"
#include "fs/control/commands/commands.h"
#include "fs/control/graft.h"
#include "fs/core/export.h"
#include "fs/core/observer.h"
#include "fs/core/super.h"
#include "fs/snapshot/stage.h"

struct loading {
    struct call *call;
    struct extractor extractor;
    uint64_t charged; /* to size=, for the default ACLs that the extractor keeps until the end */
};

/* Each load could otherwise hold as much as the mount, for as long as its client liked. */
static int charge_and_read(void *context, void *bytes, size_t length)
{
    struct loading *const loading = context;
    const uint64_t kept = loading->extractor.default_acls;
    if (kept > loading->charged) {
        if (!counter_charge(&loading->extractor.fs->store.space, kept - loading->charged, 0))
            return -ENOSPC;
        loading->charged = kept;
    }
    return call_read(loading->call, bytes, length);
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
    rc = receiver_run(extractor, charge_and_read, &loading);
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
    if (!rc && !(rc = stage_make_directory(fs, call->actor.uid, call->actor.gid, &top))) {
        observer_mute();
        rc = fill(call, top);
        observer_unmute();
        if (rc)
            stage_free(fs, top);
        else
            rc = stage_wrap(fs, top, name_of(call->destination.name), &stage);
    }
    if (rc == -ENOSPC)
        fs_note_refusal(fs);
    return rc ? rc : graft_stage(call, stage);
}
