#include "fs/snapshot/rights.h"

#include <errno.h>
#include <unistd.h>

#include "fs/snapshot/compare.h"

/* Sets the actor's where to the pair's live path, or its entry's, but never to a hidden path. */
static int refuse(const struct plan *plan, int rc, size_t index, const struct dentry *entry)
{
    if (plan_pair(plan, index)->covered) {
        rc = -EBUSY;
        entry = NULL;
        while (plan_pair(plan, plan_pair(plan, index)->live.parent)->covered)
            index = plan_pair(plan, index)->live.parent;
    }
    AUTO(array_free) struct array path = {0};
    if (!plan_path(plan, index, true, &path) && entry) {
        array_append_text(&path, "/");
        array_append_text(&path, entry->name);
    }
    if (!path.failed && path.count > strlen("./"))
        array_append_text(&plan->actor->where, path.bytes + strlen("./"));
    return rc;
}

static bool has_privileged_xattr(const struct inode *inode)
{
    for (const struct xattr *xattr = inode->xattrs; xattr; xattr = xattr->next)
        if (actor_xattr_is_privileged(xattr->name))
            return true;
    return false;
}

static int check_pair(const struct plan *plan, const struct pair *pair)
{
    struct inode *const live = pair->live.inode;
    if (pair->covered)
        return pair->model ? -EBUSY : 0;
    if (dcache_count(&live->node) && !actor_may(plan->actor, live, R_OK | X_OK))
        return -EACCES;
    if (pair->edited && !actor_may(plan->actor, live, W_OK | X_OK))
        return -EACCES;
    /* A directory that gets another parent has its ".." rewritten. */
    if (pair->target && pair->live.parent != pair->saved.parent &&
        !actor_may(plan->actor, live, W_OK))
        return -EACCES;
    if (pair->model && actor_is_limited(plan->actor) && !compare_metadata(live, pair->model) &&
        (!actor_owns(plan->actor, live) || has_privileged_xattr(live)))
        return -EPERM;
    return 0;
}

static int check_edit(const struct plan *plan, const struct edit *edit)
{
    const struct pair *const pair = plan_pair(plan, edit->dir);
    if (pair->covered)
        return -EBUSY;
    if (!edit->old)
        return 0;
    if (inode_is_dir(edit->old)
            ? plan_pair(plan, map_number(&plan->indexes, (uintptr_t)edit->old))->carries
            : actor_cover(plan->actor, edit->old))
        return -EBUSY;
    if (actor_owns(plan->actor, edit->old) || actor_owns(plan->actor, pair->live.inode))
        return 0;
    return inode_attr(pair->live.inode).mode & S_ISVTX ? -EPERM : 0;
}

static bool is_far_over(struct counter *counter)
{
    const struct counter_reading reading = counter_read(counter);
    return reading.used / 2 > reading.limit;
}

/*
 * What a plan restores has been charged by now, past the limits if need be. Twice the limits is
 * enough for any one rollback. Without this bound, a user could fill the memory by rolling back
 * again and again, and keeping the restored files each time.
 */
static bool is_overdrawn(const struct plan *plan)
{
    bool restores = false;
    for (size_t i = 0; i < plan->edits.count && !restores; i++)
        restores = plan_edit(plan, i)->next;
    for (size_t i = 0; i < plan->pairs.count && !restores; i++)
        restores = plan_pair(plan, i)->model;
    return restores && (is_far_over(&plan->fs->inodes) || is_far_over(&plan->fs->store.space));
}

/* Parents come first, so a refusal names nothing inside a directory that the actor cannot list. */
int rights_check(const struct plan *plan)
{
    if (!plan->actor || (!plan->actor->limited && !plan->actor->covered.count))
        return 0;
    int rc;
    for (size_t i = 0; i < plan->pairs.count && plan_pair(plan, i)->live.inode; i++)
        if ((rc = check_pair(plan, plan_pair(plan, i))))
            return refuse(plan, rc, i, NULL);
    for (size_t i = 0; i < plan->edits.count; i++)
        if ((rc = check_edit(plan, plan_edit(plan, i))))
            return refuse(plan, rc, plan_edit(plan, i)->dir, plan_edit(plan, i)->entry);
    return plan->actor->limited && is_overdrawn(plan) ? -ENOSPC : 0;
}
