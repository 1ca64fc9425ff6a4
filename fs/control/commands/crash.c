#include <errno.h>

#include "fs/control/commands/commands.h"
#include "fs/crash/crash.h"
#include "fs/crash/trace.h"
#include "fs/fuse/drain.h"

static int sync_all(struct call *call)
{
    if (call->session->faults.unpowered)
        return error_set(&call->error, -EIO,
                         "a fault rule has cut the power; `rcufs crash` restores it");
    const int rc = call_publish(call, call_drop_pages);
    if (!rc) {
        drain_wait(call->session);
        crash_sync(call->session->crash);
    }
    return rc;
}

static int cut(struct call *call, const struct invalidator *invalidator)
{
    const int rc =
        crash_cut(call->session->crash, call->crash.seeded ? &call->crash.seed : NULL, invalidator);
    if (rc == -EBUSY)
        return error_set(&call->error, rc, "cannot crash a mount that belongs to a crashtest");
    if (!rc)
        faults_note_crash(&call->session->faults);
    return rc;
}

/* The reply is allocated first, since nothing may fail once the tree has changed. */
static int begin(struct call *call, const struct invalidator *invalidator)
{
    struct replay_summary *const out = array_grow(&call->result, 1, sizeof *out);
    return out ? replay_begin(call->session->crash, invalidator, out) : -ENOMEM;
}

static int present(struct call *call, const struct invalidator *invalidator)
{
    struct crash *const crash = call->session->crash;
    const struct crash_call body = call->crash;
    struct replay_state *const out = array_grow(&call->result, 1, sizeof *out);
    if (!out)
        return -ENOMEM;
    /* Fault rules that the previous check added must not affect the next one. */
    (void)faults_clear(&call->session->faults);
    if (body.step == CRASH_STEP_VISIT)
        return replay_visit(crash, body.number, body.seeded ? &body.seed : NULL, body.again,
                            invalidator, out);
    if (body.step == CRASH_STEP_ORDER)
        return replay_order(crash, body.number, invalidator, out);
    return replay_shrink(crash, body.number ? VERDICT_FAILED : VERDICT_PASSED, body.last,
                         invalidator, out);
}

int control_do_crash(struct call *call)
{
    struct crash *const crash = call->session->crash;
    if (call->body_size != sizeof(struct crash_call))
        return -EPROTO;
    if (!crash)
        return error_set(&call->error, -EINVAL,
                         "the mount does not know what is durable; mount it with -o crash=strict "
                         "or -o crash=journal");

    switch (call->crash.step) {
    case CRASH_STEP_SYNC:
        return sync_all(call);
    case CRASH_STEP_CUT:
        return call_publish(call, cut);
    case CRASH_STEP_RECORD:
        return replay_record(crash, call->crash.number);
    case CRASH_STEP_BEGIN:
        drain_wait(call->session);
        return call_publish(call, begin);
    case CRASH_STEP_VISIT:
    case CRASH_STEP_SHRINK:
    case CRASH_STEP_ORDER:
        return call_publish(call, present);
    case CRASH_STEP_DESCRIBE:
        return replay_describe(crash, &call->result);
    case CRASH_STEP_TRACE:
        drain_wait(call->session);
        return trace_export(crash, &call->result);
    default:
        return -EOPNOTSUPP;
    }
}
