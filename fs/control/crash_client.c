#include "fs/control/crash_client.h"

#include <errno.h>
#include <glib.h>

/* out gets a reply of exactly size bytes. */
static int ask(struct control *control, struct crash_call call, const char *doing, void *out,
               size_t size, struct error *error)
{
    struct control_request request = {
        .type = COMMAND_CRASH,
        .body = &call,
        .size = sizeof call,

        .doing = doing,
    };
    int rc = control_ask(control, &request, error);
    if (!rc && request.reply_size != size)
        rc = error_system(error, -EPROTO, "cannot %s", doing);
    if (!rc && size)
        memcpy(out, request.reply, size);
    g_free(request.reply);
    return rc;
}

int control_sync(struct control *control, struct error *error)
{
    return ask(control, (struct crash_call){.step = CRASH_STEP_SYNC}, "sync the mount", NULL, 0,
               error);
}

int control_crash(struct control *control, const uint64_t *seed, struct error *error)
{
    const struct crash_call call = {CRASH_STEP_CUT, .seeded = !!seed, .seed = seed ? *seed : 0};
    return ask(control, call, "crash the mount", NULL, 0, error);
}

int control_replay_record(struct control *control, uint64_t output_ino, struct error *error)
{
    const struct crash_call call = {CRASH_STEP_RECORD, .number = output_ino};
    return ask(control, call, "start the recording", NULL, 0, error);
}

int control_replay_begin(struct control *control, struct replay_summary *out, struct error *error)
{
    return ask(control, (struct crash_call){.step = CRASH_STEP_BEGIN}, "end the recording", out,
               sizeof *out, error);
}

int control_replay_visit(struct control *control, uint64_t point, const uint64_t *seed,
                         struct replay_state *out, struct error *error)
{
    const struct crash_call call = {CRASH_STEP_VISIT, .seeded = !!seed, .seed = seed ? *seed : 0,
                                    .number = point};
    return ask(control, call, "build a crashed tree", out, sizeof *out, error);
}

int control_replay_shrink(struct control *control, enum replay_verdict verdict, bool last,
                          struct replay_state *out, struct error *error)
{
    const struct crash_call call = {CRASH_STEP_SHRINK, .last = last, .number = verdict};
    return ask(control, call, "build a crashed tree", out, sizeof *out, error);
}

int control_replay_describe(struct control *control, char **text, struct error *error)
{
    const struct crash_call call = {.step = CRASH_STEP_DESCRIBE};
    struct control_request request = {
        .type = COMMAND_CRASH, .body = &call, .size = sizeof call, .doing = "describe the crash"};
    const int rc = control_ask(control, &request, error);
    *text = rc ? NULL : g_strndup(request.reply, request.reply_size);
    g_free(request.reply);
    return rc;
}

static struct control_request fault_request(const struct fault_call *call, const char *doing)
{
    return (struct control_request){
        .type = COMMAND_FAULT,
        .body = call,
        .size = sizeof *call,

        .doing = doing,
    };
}

int control_fault_add(struct control *control, const struct fault_rule *rule, struct error *error)
{
    const struct fault_call call = {FAULT_STEP_ADD, *rule};
    struct control_request request = fault_request(&call, "add the rule");
    const int rc = control_ask(control, &request, error);
    g_free(request.reply);
    return rc;
}

int control_fault_list(struct control *control,
                       void (*visit)(void *context, const struct fault_rule *rule), void *context,
                       struct error *error)
{
    const struct fault_call call = {.step = FAULT_STEP_LIST};
    struct control_request request = fault_request(&call, "list the rules");
    const int rc = control_ask(control, &request, error);
    struct fault_rule *const rules = (struct fault_rule *)request.reply;
    for (size_t i = 0; !rc && i < request.reply_size / sizeof *rules; i++) {
        rules[i].glob[sizeof rules[i].glob - 1] = '\0';
        visit(context, &rules[i]);
    }
    g_free(request.reply);
    return rc;
}

int control_fault_clear(struct control *control, struct error *error)
{
    const struct fault_call call = {.step = FAULT_STEP_CLEAR};
    struct control_request request = fault_request(&call, "clear the rules");
    const int rc = control_ask(control, &request, error);
    g_free(request.reply);
    return rc;
}
