#include "fs/control/crash_client.h"

int control_crash(struct control *control, struct crash_call call, void *reply, struct error *error)
{
    static const struct control_request steps[] = {
        [CRASH_STEP_SYNC] = {.doing = "sync the mount"},
        [CRASH_STEP_CUT] = {.doing = "crash the mount"},
        [CRASH_STEP_RECORD] = {.doing = "start the recording"},
        [CRASH_STEP_BEGIN] = {.doing = "end the recording",
                              .reply_size = sizeof(struct replay_summary)},
        [CRASH_STEP_VISIT] = {.doing = "build a crashed tree",
                              .reply_size = sizeof(struct replay_state)},
        [CRASH_STEP_SHRINK] = {.doing = "build a crashed tree",
                               .reply_size = sizeof(struct replay_state)},
        [CRASH_STEP_DESCRIBE] = {.doing = "describe the crash"},
        [CRASH_STEP_ORDER] = {.doing = "build a crashed tree",
                              .reply_size = sizeof(struct replay_state)},
        [CRASH_STEP_TRACE] = {.doing = "list the changes"},
    };
    struct control_request request = steps[call.step];
    request.type = COMMAND_CRASH;
    request.body = &call;
    request.size = sizeof call;
    if (request.reply_size)
        request.reply = reply;
    else
        request.output = reply;
    return control_ask(control, &request, error);
}

int control_fault(struct control *control, const struct fault_call *call, GString *rules,
                  struct error *error)
{
    static const char *const doing[] = {
        [FAULT_STEP_ADD] = "add the rule",
        [FAULT_STEP_LIST] = "list the rules",
        [FAULT_STEP_CLEAR] = "clear the rules",
    };
    const struct control_request request = {COMMAND_FAULT, .body = call, .size = sizeof *call,
                                            .doing = doing[call->step], .output = rules};
    return control_ask(control, &request, error);
}
