#include "fs/snapshot/rollback.h"

#include <errno.h>
#include <limits.h>

#include "fs/core/directory.h"
#include "fs/core/export.h"
#include "fs/snapshot/copy.h"
#include "fs/snapshot/rights.h"

/* In this order, a lock-free reader finds each entry as it was or as it will be. */
enum phase {
    PHASE_FILL_RESTORED,
    PHASE_NAME,
    PHASE_REMOVE,
    PHASES,
};

/* Leaves out a path that no system call would take. */
static int tell_path(const struct plan *plan, size_t index, const struct invalidator *invalidator)
{
    size_t length = 1;
    for (size_t i = index; i && length < PATH_MAX; i = plan_pair(plan, i)->saved.parent)
        length += 1U + plan_pair(plan, i)->saved.entry->length;
    if (length >= PATH_MAX)
        return 0;

    AUTO(array_free) struct array path = {0};
    int rc = plan_path(plan, index, false, &path);
    const struct pair *const pair = plan_pair(plan, index);
    if (!rc)
        rc = invalidator->stale_path(invalidator->context, pair->moves ? NULL : pair->target,
                                     path.bytes);
    return rc;
}

/* The paths go in the order of a walk, in which a path_list stores them most compactly. */
static int tell_paths(const struct plan *plan, const struct invalidator *invalidator)
{
    int rc = 0;
    size_t index = 0;
    do {
        const struct pair *const pair = plan_pair(plan, index);
        if (pair->live.inode && pair->disturbed && export_knows(plan->fs, pair->live.inode))
            rc = tell_path(plan, index, invalidator);
        index = pair->next_saved;
    } while (index && !rc);
    return rc;
}

/* Names are invalidated first: the kernel then drops unused inodes below them by itself. */
static int tell(const struct plan *plan, const struct invalidator *invalidator)
{
    int rc = 0;
    for (size_t i = 0; i < plan->edits.count && !rc; i++) {
        const struct edit *const edit = plan_edit(plan, i);
        struct inode *const dir = plan_directory(plan_pair(plan, edit->dir));
        if (export_knows(plan->fs, dir) && (!edit->old || export_knows(plan->fs, edit->old)))
            rc = invalidator->stale_name(invalidator->context, dir, dentry_name(edit->entry));
    }
    for (size_t i = 0; i < plan->edits.count && !rc; i++) {
        struct inode *const old = plan_edit(plan, i)->old;
        if (old && !inode_is_dir(old) && export_knows(plan->fs, old))
            rc = invalidator->stale_inode(invalidator->context, old);
    }
    for (size_t i = 0; i < plan->pairs.count && !rc; i++) {
        const struct pair *const pair = plan_pair(plan, i);
        if (!pair->live.inode || !export_knows(plan->fs, pair->live.inode))
            continue;
        /* A directory that has moved lists another inode as "..". */
        if (!pair->target || pair->model || pair->disturbed)
            rc = invalidator->stale_inode(invalidator->context, pair->live.inode);
    }
    return rc ? rc : tell_paths(plan, invalidator);
}

/* The top is locked throughout. */
static void lock_pair(const struct plan *plan, size_t index)
{
    if (index)
        rwlock_lock(&plan_directory(plan_pair(plan, index))->node.lock);
}

static void unlock_pair(const struct plan *plan, size_t index)
{
    if (index)
        rwlock_unlock(&plan_directory(plan_pair(plan, index))->node.lock);
}

static enum phase phase_of(const struct plan *plan, const struct edit *edit)
{
    if (!edit->next)
        return PHASE_REMOVE;
    return plan_pair(plan, edit->dir)->live.inode ? PHASE_NAME : PHASE_FILL_RESTORED;
}

/* The entry's reference to the old inode becomes the plan's. */
static void apply_edit(const struct plan *plan, const struct edit *edit, bool cached)
{
    struct node *const dir = &plan_directory(plan_pair(plan, edit->dir))->node;
    if (edit->links)
        (void)copy_add_name(plan->fs, edit->next, COPY_RESTORED);

    lock_pair(plan, edit->dir);
    if (edit->next)
        edit->entry->mark = cached;
    if (!edit->next)
        dcache_remove(&plan->fs->tree, dir, edit->entry);
    else if (edit->old)
        dcache_replace(dir, edit->entry, &edit->next->node);
    else
        dcache_insert(dir, edit->entry, &edit->next->node);
    unlock_pair(plan, edit->dir);
}

static void apply_pair(const struct plan *plan, size_t index)
{
    const struct pair *const pair = plan_pair(plan, index);
    struct inode *const live = pair->live.inode;
    if (!live || (pair->target && !pair->model && !pair->edited))
        return;

    lock_pair(plan, index);
    struct node_attr attr = inode_attr(live);
    attr.nlink = pair->saved.inode ? inode_attr(pair->saved.inode).nlink : 2;
    if (pair->edited)
        dcache_tidy(&plan->fs->tree, &live->node);
    if (!pair->target) {
        inode_orphan(plan->fs, live, &attr);
    } else if (pair->model) {
        inode_exchange_extras(live, pair->model);
        node_attr_read(&pair->model->node, &attr);
    }
    if (pair->differs && !pair->model)
        inode_commit(plan->fs, live, &attr, STAMP_MTIME);
    else
        inode_publish(live, &attr);
    unlock_pair(plan, index);
}

static void apply(struct plan *plan, bool cached)
{
    for (enum phase phase = 0; phase < PHASES; phase++)
        for (size_t i = 0; i < plan->edits.count; i++)
            if (phase_of(plan, plan_edit(plan, i)) == phase)
                apply_edit(plan, plan_edit(plan, i), cached);
    for (size_t i = 0; i < plan->edits.count; i++) {
        struct inode *const old = plan_edit(plan, i)->old;
        if (old && !inode_is_dir(old)) {
            rwlock_lock(&old->node.lock);
            directory_drop_link(plan->fs, old);
            rwlock_unlock(&old->node.lock);
        }
    }
    for (size_t i = 0; i < plan->pairs.count; i++)
        apply_pair(plan, i);
    plan->fs->closed_changes++;
    plan->applied = true;
}

int rollback_to(struct plan *plan, struct inode *top, struct inode *saved,
                const struct invalidator *invalidator)
{
    if (!invalidator && plan->fs->mounted)
        return -EBUSY;
    int rc = plan_make(plan, top, saved);
    if (!rc)
        rc = rights_check(plan);
    if (!rc && invalidator)
        rc = tell(plan, invalidator);
    if (rc)
        return rc;

    /* The top's parent is not frozen, so this lock is what keeps rmdir away. */
    rwlock_lock(&top->node.lock);
    if (!top->orphan)
        apply(plan, invalidator);
    rwlock_unlock(&top->node.lock);
    if (plan->applied && invalidator && invalidator->rolled_back)
        invalidator->rolled_back(invalidator->context, plan);
    return plan->applied ? 0 : -ENOENT;
}
