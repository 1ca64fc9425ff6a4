#include "fs/control/commands/commands.h"
#include "fs/fuse/writeback.h"

int control_do_resize(struct call *call)
{
    const int rc = fs_resize(call->session->fs, call->numbers[0]);
    crash_resized(call->session->crash);
    writeback_review(call->session);
    return rc;
}
