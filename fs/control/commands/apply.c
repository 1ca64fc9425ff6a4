#include "fs/control/commands/commands.h"
#include "fs/core/super.h"
#include "fs/workspace/salvage.h"
#include "fs/workspace/workspace.h"

static int begin(struct call *call)
{
    return call->session->fs->base ? call_read_scope(call) : -ENOMEDIUM;
}

static bool goes_on(void *context, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    return !mailbox_is_cancelled(&((struct call *)context)->mailbox);
}

int control_do_apply(struct call *call)
{
    struct application application = {
        .actor = call->numbers[0] & APPLY_IF_PRESENT ? NULL : &call->actor,
        .dry_run = call->numbers[0] & APPLY_DRY_RUN,
        .force = call->numbers[0] & APPLY_FORCE,
        .meter = &(struct meter){goes_on, call},
    };
    int rc = begin(call);
    application.scope = call_key(call).scope;
    if (!rc && !(rc = workspace_apply(call->session->fs, &application, &call->error)))
        rc = call_write(call, application.report.coded.bytes, application.report.coded.count);
    path_list_free(&application.report);
    return rc;
}

int control_do_salvage(struct call *call)
{
    struct save save = {.fs = call->session->fs, .sink = &(struct sink){call_write, call}};
    const int rc = begin(call);
    return rc ? rc : salvage_changes(&save, call_key(call).scope, &call->error);
}
