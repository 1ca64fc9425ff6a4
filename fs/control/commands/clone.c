#include <errno.h>

#include "fs/control/commands/commands.h"
#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/core/inode.h"
#include "fs/crash/logged.h"

static int run_clone(struct call *call, const struct invalidator *invalidator)
{
    struct fs *const fs = call->session->fs;
    const char *const name = call->name;
    if (!*name || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
        return -EINVAL;

    struct inode *const source = export_find(fs, call->frame.numbers[0]);
    struct inode *const dir = export_find(fs, call->frame.numbers[1]);
    int rc = source && dir ? invalidator->stale_path(call, ".") : -ENOENT;
    if (!rc) {
        freeze_begin(fs, FREEZE_WRITES);
        rc = snapshot_clone(fs, source, dir, name_of(name), invalidator);
        if (!rc)
            logged_clone(call->session->crash, dir, name_of(name));
        freeze_end(fs);
    }
    if (source)
        inode_put(fs, source);
    if (dir)
        inode_put(fs, dir);
    return rc;
}

int control_do_clone(struct call *call)
{
    return call_publish(call, run_clone);
}
