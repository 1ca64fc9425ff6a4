#include <errno.h>

#include "fs/archive/load/receiver.h"
#include "fs/control/commands/commands.h"
#include "fs/control/graft.h"
#include "fs/core/export.h"
#include "fs/snapshot/stage.h"

static int fill(struct call *call, struct inode *top)
{
    struct extractor extractor = {.fs = call->session->fs,
                                  .top = top,
                                  .source = call->destination.source,
                                  .error = &call->error};
    const int rc = extractor_open(&extractor);
    if (rc)
        return rc;
    extractor.identity.uid = call->actor.uid;
    extractor.identity.gid = call->actor.gid;
    extractor.identity.real_root &= !call->actor.uid && call->numbers[0];
    return extractor_close(&extractor, receiver_run(&extractor, call_read, call));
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
        if ((rc = fill(call, top)))
            stage_free(fs, top);
        else
            rc = stage_wrap(fs, top, name_of(call->destination.name), &stage);
    }
    if (rc == -ENOSPC)
        fs_note_refusal(fs);
    return rc ? rc : graft_stage(call, stage);
}
