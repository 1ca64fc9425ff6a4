#include "fs/control/commands/commands.h"

int control_do_snapshot(struct call *call)
{
    return snapshot_take(call->session->fs, call_key(call), call->numbers[0]);
}

int control_do_delete(struct call *call)
{
    return snapshot_delete(call->session->fs, call_key(call));
}

int control_do_list(struct call *call)
{
    return snapshot_list(call->session->fs, call_key(call), &call->result);
}

int control_do_diff(struct call *call)
{
    return snapshot_diff(call->session->fs, call_key(call), &call->result);
}

int control_do_diff_paths(struct call *call)
{
    int rc = call_read_scope(call);
    return rc || (rc = call_take_turn(call)) ? rc : control_do_diff(call);
}
