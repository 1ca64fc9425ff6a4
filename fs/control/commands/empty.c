#include "fs/control/commands/commands.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/rollback.h"

static int empty(struct call *call, const struct invalidator *invalidator)
{
    freeze_begin(call->session->fs, FREEZE_ALL);
    const int rc = rollback_to(call->context, call->inode, NULL, invalidator);
    freeze_end(call->session->fs);
    call->context_bytes = plan_bytes(call->context);
    return rc;
}

/*
 * The client returns before the removed files are freed. Meanwhile long_forgets makes a write that
 * finds the mount full wait for that space.
 */
int control_do_empty(struct call *call)
{
    struct plan plan = {.fs = call->session->fs, .actor = &call->actor};
    call->context = &plan;
    const int rc = call_publish(call, empty);
    call->context = NULL;
    call->session->long_forgets++;
    call_finish(call, rc);
    plan_free(&plan);
    fs_prune_snapshots(plan.fs);
    call->session->long_forgets--;
    return rc;
}
