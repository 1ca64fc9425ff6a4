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

int control_do_clone_snapshot(struct call *call)
{
    int rc = graft_aim(call, S_IFDIR);
    if (rc || (rc = call_take_turn(call)))
        return rc;

    struct inode *stage;
    const struct snapshot_key key = {call->inode, &call->actor, .name = call->destination.source};
    rc = snapshot_stage(call->session->fs, key, name_of(call->destination.name), &stage);
    return rc ? rc : graft_stage(call, stage);
}
