#include <errno.h>

#include "fs/control/commands/commands.h"
#include "fs/control/crash_protocol.h"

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

int control_do_fault(struct call *call)
{
    struct fault_call body;
    if (call->body_size != sizeof body)
        return -EPROTO;
    memcpy(&body, call->body, sizeof body);

    switch (body.step) {
    case FAULT_STEP_ADD:
        return fault_has_op(&body.rule, FAULT_READ) ? call_publish(call, add) : add(call, NULL);
    case FAULT_STEP_LIST:
        return faults_list(&call->session->faults, &call->result);
    case FAULT_STEP_CLEAR:
        faults_clear(&call->session->faults);
        return 0;
    default:
        return -EOPNOTSUPP;
    }
}
