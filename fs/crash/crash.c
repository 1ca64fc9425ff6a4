#include "fs/crash/crash.h"

#include <errno.h>
#include <stdlib.h>

#include "fs/crash/publish.h"
#include "fs/crash/rebuild.h"
#include "fs/crash/replay.h"
#include "fs/crash/undo.h"

int crash_cut(struct crash *crash, const uint64_t *seed, const struct invalidator *invalidator)
{
    AUTO(publish_end) struct crash *const log = crash;
    int rc = publish_begin(log);
    if (rc || log->recording)
        return rc ? rc : -EBUSY;
    struct choice choice;
    struct inode *root;
    rc = choice_init(&choice, log, log->next);
    if (!rc && seed) {
        choice_seed(&choice, *seed, 0);
        choice_settle(&choice);
    }
    if (!rc)
        rc = rebuild_tree(&choice, fs_root(log->fs), NULL, &root);
    choice_free(&choice);
    if (rc || (rc = publish_tree(log->fs, root, invalidator)))
        return rc;
    log_clear(log);
    log->announced.count = 0;
    publish_retire(log->fs, root);
    return 0;
}

/* An operation fails for lack of space only once the log has given up all that it holds. */
static int log_operation(struct observer *observer, struct operation *operation)
{
    struct crash *const log = caa_container_of(observer, struct crash, observer);
    if (!log_begin(log))
        return operation_perform(log->fs, operation);
    int rc;
    do
        rc = operation->kind <= OPERATION_RENAME ? undo_log_names(log, operation)
                                                 : undo_log_inode(log, operation);
    while (rc == -ENOSPC && log_relieve(log));
    log_end(log);
    return rc;
}

int crash_new(struct fs *fs, enum crash_model model, struct crash **out)
{
    struct crash *const log = calloc(1, sizeof *log);
    if (!log)
        return -ENOMEM;
    rwlock_set_class(&log->lock, LOCK_CRASH_LOG);
    log->fs = fs;
    log->model = model;
    log->oldest = log->next = 1;
    CDS_INIT_LIST_HEAD(&log->points);
    const int rc = log_reset(log, false);
    if (rc) {
        free(log);
        return rc;
    }
    log->observer.notify = log_operation;
    fs->observer = &log->observer;
    *out = log;
    return 0;
}

void crash_free(struct crash *crash)
{
    if (!crash)
        return;
    crash->fs->observer = NULL;
    log_clear(crash);
    replay_free(crash);
    array_free(&crash->announced);
    free(crash->ring);
    free(crash);
}
