/* Calls that act on a whole tree: clones, removal and snapshots. */
#include "fs/api/api.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/diff.h"
#include "fs/snapshot/rollback.h"
#include "fs/snapshot/snapshot.h"
#include "fs/snapshot/stage.h"

/* Context: a freeze. Moves the copies out of the stage newest first, which needs no search. */
static int clone_to(struct fs *fs, struct inode *source, struct inode *dir, struct name name)
{
    struct inode *stage;
    int rc = stage_clone(fs, source, name, NULL, &stage);
    if (rc)
        return rc;
    while (!rc && dcache_count(inode_node(stage))) {
        char newest[NAME_LENGTH_MAX + 1];
        rwlock_lock(&inode_node(stage)->lock);
        const struct dentry *const entry =
            dcache_next(inode_node(stage), &(struct dcache_cursor){0});
        memcpy(newest, entry->name, entry->length + 1U);
        rwlock_unlock(&inode_node(stage)->lock);
        rc = stage_graft(fs, stage, dir, name_of(newest));
    }
    fs->closed_changes++;
    stage_free(fs, stage);
    return rc;
}

static int clone_beside(struct fs *fs, struct inode *source, const char *to)
{
    struct walk_place place;
    int rc = api_find_vacancy(fs, to, inode_is_dir(source), &place);
    if (rc)
        return rc;
    rc = dcache_find(&fs->tree, place.dir, name_of(place.name))
             ? -EEXIST
             : clone_to(fs, source, inode_of(place.dir), name_of(place.name));
    inode_put(fs, inode_of(place.dir));
    return rc;
}

static int clone_into(struct fs *fs, struct inode *source, const char *to)
{
    struct inode *dir;
    int rc = api_find(fs, to, WALK_FOLLOW, &dir);
    if (rc)
        return rc;
    rc = !inode_is_dir(dir)              ? -ENOTDIR
         : dcache_count(inode_node(dir)) ? -ENOTEMPTY
                                         : clone_to(fs, source, dir, name_of(""));
    inode_put(fs, dir);
    return rc;
}

/* The walks are inside the freeze, so that a rollback cannot replace what they find. */
static int clone_path(struct fs *fs, const char *from, const char *to, bool into)
{
    struct inode *source;
    freeze_begin(fs, FREEZE_WRITES);
    int rc = fs->mounted ? -EBUSY : api_find(fs, from, into ? WALK_FOLLOW : WALK_NOFOLLOW, &source);
    if (!rc) {
        rc = (into ? clone_into : clone_beside)(fs, source, to);
        inode_put(fs, source);
    }
    freeze_end(fs);
    return rc;
}

int rcufs_clone(struct rcufs *fs, const char *from, const char *to)
{
    return clone_path(fs->fs, from, to, false);
}

int rcufs_clone_into(struct rcufs *fs, const char *from, const char *to)
{
    return clone_path(fs->fs, from, to, true);
}

static int remove_place(struct plan *plan, const struct walk_place *place)
{
    struct fs *const fs = plan->fs;
    struct inode *const dir = inode_of(place->dir);
    const struct name name = name_of(place->name);
    if (place->last != WALK_NAME)
        return -EINVAL;
    const struct dentry *const entry = dcache_find(&fs->tree, place->dir, name);
    if (!entry)
        return 0;
    fs->closed_changes++;
    struct inode *const inode = inode_of(dentry_node(entry));
    if (!inode_is_dir(inode))
        return names_unlink(fs, dir, name);
    const int rc = rollback_to(plan, inode, NULL, NULL);
    return rc ? rc : names_rmdir(fs, dir, name);
}

int rcufs_remove(struct rcufs *fs, const char *path)
{
    struct plan plan = {.fs = fs->fs};
    struct walk_place place;
    freeze_begin(fs->fs, FREEZE_ALL);
    int rc = fs->fs->mounted ? -EBUSY : walk_parent(&fs->fs->tree, path, WALK_NOFOLLOW, &place);
    if (!rc) {
        rc = remove_place(&plan, &place);
        inode_put(fs->fs, inode_of(place.dir));
    }
    freeze_end(fs->fs);
    plan_free(&plan);
    fs_prune_snapshots(fs->fs);
    return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
}

enum verb {
    VERB_TAKE,
    VERB_REPLACE,
    VERB_DELETE,
    VERB_ROLL_BACK,
    VERB_LIST,
    VERB_DIFF,
};

static int act_at(struct rcufs *fs, const char *dir, const char *name, enum verb verb,
                  struct array *texts)
{
    struct snapshot_key key = {.name = name};
    int rc = api_find(fs->fs, dir, WALK_FOLLOW, &key.dir);
    if (rc)
        return rc;
    if (!inode_is_dir(key.dir))
        rc = -ENOTDIR;
    else if (verb == VERB_TAKE || verb == VERB_REPLACE)
        rc = snapshot_take(fs->fs, key, verb == VERB_REPLACE);
    else if (verb == VERB_DELETE)
        rc = snapshot_delete(fs->fs, key);
    else if (verb == VERB_ROLL_BACK)
        rc = snapshot_rollback(fs->fs, key, NULL);
    else
        rc = (verb == VERB_LIST ? snapshot_list : snapshot_diff)(fs->fs, key, texts);
    inode_put(fs->fs, key.dir);
    return rc;
}

int rcufs_snapshot_at(struct rcufs *fs, const char *dir, const char *name, unsigned flags)
{
    return flags & ~RCUFS_REPLACE ? -EINVAL
                                  : act_at(fs, dir, name, flags ? VERB_REPLACE : VERB_TAKE, NULL);
}

int rcufs_snapshot_delete_at(struct rcufs *fs, const char *dir, const char *name)
{
    return act_at(fs, dir, name, VERB_DELETE, NULL);
}

int rcufs_rollback_at(struct rcufs *fs, const char *dir, const char *name)
{
    return act_at(fs, dir, name, VERB_ROLL_BACK, NULL);
}

int rcufs_snapshot_list_at(struct rcufs *fs, const char *dir,
                           int (*visit)(void *context, const char *name), void *context)
{
    AUTO(array_free) struct array names = {0};
    int rc = act_at(fs, dir, NULL, VERB_LIST, &names);
    for (size_t at = 0; !rc && at < names.count; at += strlen(names.bytes + at) + 1)
        rc = visit(context, names.bytes + at);
    return rc;
}

int rcufs_diff(struct rcufs *fs, const char *dir, const char *name,
               int (*visit)(void *context, char status, const char *path), void *context)
{
    AUTO(array_free) struct array changes = {0};
    AUTO(array_free) struct array order = {0};
    struct array coded = {0};
    int rc = act_at(fs, dir, name, VERB_DIFF, &coded);
    if (!rc)
        rc = diff_expand(coded.bytes, coded.count, &changes);
    array_free(&coded);
    if (!rc)
        rc = diff_sort(&changes, &order);
    const char *const *const sorted = order.items;
    for (size_t i = 0; !rc && i < order.count; i++)
        rc = visit(context, *sorted[i], sorted[i] + 1);
    return rc;
}

int rcufs_snapshot(struct rcufs *fs, const char *name)
{
    return rcufs_snapshot_at(fs, "/", name, 0);
}

int rcufs_snapshot_delete(struct rcufs *fs, const char *name)
{
    return rcufs_snapshot_delete_at(fs, "/", name);
}

int rcufs_rollback(struct rcufs *fs, const char *name)
{
    return rcufs_rollback_at(fs, "/", name);
}

int rcufs_snapshot_list(struct rcufs *fs, int (*visit)(void *context, const char *name),
                        void *context)
{
    return rcufs_snapshot_list_at(fs, "/", visit, context);
}
