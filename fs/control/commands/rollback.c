#include "fs/control/commands/commands.h"

static int roll_back(struct call *call, const struct invalidator *invalidator)
{
    return snapshot_rollback(call->session->fs, call_key(call), invalidator);
}

int control_do_rollback(struct call *call)
{
    return call_publish(call, roll_back);
}

int control_do_rollback_paths(struct call *call)
{
    const int rc = call_read_scope(call);
    return rc ? rc : control_do_rollback(call);
}
