#include "fs/control/commands/commands.h"
#include "fs/control/graft.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/stage.h"

int control_do_clone(struct call *call)
{
    struct fs *const fs = call->session->fs;
    int rc = graft_aim(call, S_ISDIR(inode_mode(call->inode)) ? S_IFDIR : S_IFREG);
    if (rc || (rc = call_take_turn(call)))
        return rc;

    struct inode *stage;
    freeze_begin(fs, FREEZE_WRITES);
    rc = stage_clone(fs, call->inode, name_of(call->destination.name), &call->actor, &stage);
    freeze_end(fs);
    return rc ? rc : graft_stage(call, stage);
}
