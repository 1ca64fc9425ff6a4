#include <errno.h>

#include "fs/control/commands/commands.h"
#include "fs/crash/crash.h"
#include "fs/fuse/notifier.h"

/* invalidator is NULL unless the rule is about reads. */
static int add(struct call *call, const struct invalidator *invalidator)
{
    struct session *const session = call->session;
    const struct fault_setting setting = {session->crash, session->config.read_only};
    return faults_add(&session->faults, session->fs, &call->fault.rule, setting, invalidator,
                      &call->error);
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
    return call_publish(call, call_drop_pages);
}

int control_do_fault(struct call *call)
{
    if (call->body_size != sizeof call->fault)
        return -EPROTO;

    switch (call->fault.step) {
    case FAULT_STEP_ADD:
        if (call->session->config.writeback)
            return error_set(&call->error, -EOPNOTSUPP,
                             "fault rules cannot be used with writeback: write(2) would have "
                             "succeeded before its fault");
        return fault_has_op(&call->fault.rule, FAULT_READ) ? call_publish(call, add)
                                                           : add(call, NULL);
    case FAULT_STEP_LIST:
        return faults_list(&call->session->faults, &call->result);
    case FAULT_STEP_CLEAR:
        return clear(call);
    default:
        return -EOPNOTSUPP;
    }
}
