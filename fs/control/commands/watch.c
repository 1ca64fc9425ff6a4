#include <errno.h>

#include "fs/control/commands/commands.h"
#include "fs/control/flush.h"
#include "fs/fuse/harvest.h"

static int make_harvests(struct call *call)
{
    struct session *const session = call->session;
    int rc = 0;
    while (!rc && session->harvests.on && !mailbox_is_cancelled(&call->mailbox)) {
        const uint64_t number = harvest_await(session);
        if (number && !(rc = flush_mappings(call)))
            harvest_finish(session, number);
    }
    harvest_switch(session, false);
    return rc;
}

int control_do_watch(struct call *call)
{
    const struct watch_call body = call->watch;
    if (call->body_size != sizeof body)
        return -EPROTO;

    switch (body.step) {
    case WATCH_STEP_BEGIN:
    case WATCH_STEP_END:
        harvest_switch(call->session, body.step == WATCH_STEP_BEGIN);
        return 0;
    case WATCH_STEP_HARVEST:
        return make_harvests(call);
    case WATCH_STEP_ANNOUNCE:
        crash_announce(call->session->crash, body.thread, body.ino,
                       (struct crash_range){body.start, body.end});
        return 0;
    default:
        return -EOPNOTSUPP;
    }
}
