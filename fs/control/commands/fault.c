#include <errno.h>

#include "fs/control/commands/commands.h"
#include "fs/control/crash_protocol.h"
#include "fs/core/known.h"
#include "fs/crash/crash.h"
#include "fs/fuse/notifier.h"

/* invalidator is NULL unless the rule is about reads. */
static int add(struct call *call, const struct invalidator *invalidator)
{
    struct session *const session = call->session;
    struct fault_call body;
    memcpy(&body, call->body, sizeof body);
    const struct fault_setting setting = {session->crash, session->config.read_only};
    return faults_add(&session->faults, session->fs, &body.rule, setting, invalidator,
                      &call->error);
}

static int drop_pages(struct call *call, const struct invalidator *invalidator)
{
    return known_visit_files(call->session->fs, invalidator->stale_pages, invalidator->context);
}

/* The power comes back only by way of a crash. A recording has its own crashes, later. */
static int restart(struct call *call, const struct invalidator *invalidator)
{
    const int rc = crash_cut(call->session->crash, NULL, invalidator);
    if (!rc)
        faults_note_crash(&call->session->faults);
    return rc == -EBUSY ? 0 : rc;
}

/*
 * The kernel's cache keeps a corrupted read, and on Linux 7.3 the bytes of a refused write. So drop
 * the cached pages. That can be skipped where no notifier can run: those kernels are older
 * than 6.9, and do not keep such bytes.
 */
static int clear(struct call *call)
{
    const int rc = call->session->faults.unpowered ? call_publish(call, restart) : 0;
    if (rc)
        return rc;
    if (!faults_clear(&call->session->faults) || notifier_check(call->session, NULL))
        return 0;
    return call_publish(call, drop_pages);
}

int control_do_fault(struct call *call)
{
    struct fault_call body;
    if (call->body_size != sizeof body)
        return -EPROTO;
    memcpy(&body, call->body, sizeof body);

    switch (body.step) {
    case FAULT_STEP_ADD:
        if (call->session->config.writeback)
            return error_set(&call->error, -EOPNOTSUPP,
                             "fault rules cannot be used with writeback: write(2) would have "
                             "succeeded before its fault");
        return fault_has_op(&body.rule, FAULT_READ) ? call_publish(call, add) : add(call, NULL);
    case FAULT_STEP_LIST:
        return faults_list(&call->session->faults, &call->result);
    case FAULT_STEP_CLEAR:
        return clear(call);
    default:
        return -EOPNOTSUPP;
    }
}
