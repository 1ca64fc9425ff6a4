#include "fs/snapshot/snapshot.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/changes.h"
#include "fs/snapshot/copy.h"
#include "fs/snapshot/diff.h"
#include "fs/snapshot/rollback.h"
#include "fs/snapshot/stage.h"
#include "walk/subtree.h"

static bool name_is_valid(const char *name)
{
    if (!*name || strlen(name) > SNAPSHOT_NAME_MAX)
        return false;
    for (size_t width; *name; name += width)
        if (!(width = text_printable(name)))
            return false;
    return true;
}

static uid_t maker_of(struct snapshot_key key)
{
    return actor_is_limited(key.actor) ? key.actor->uid : ACTOR_OWNER;
}

static bool belongs(const struct snapshot *snapshot, struct snapshot_key key)
{
    return snapshot->dir == key.dir && snapshot->maker == maker_of(key);
}

/* How the key's actor lists the snapshot: empty if it is hidden from them, or of another place. */
static struct formatted label_of(const struct snapshot *snapshot, struct snapshot_key key)
{
    if (belongs(snapshot, key))
        return text_format("%s", snapshot->name);
    if (snapshot->dir == key.dir && !actor_is_limited(key.actor))
        return text_format("uid:%u:%s", snapshot->maker, snapshot->name);
    return (struct formatted){""};
}

/* Context: snapshot_lock. The link to the key's snapshot, or the NULL link at the list's end. */
static struct snapshot **find(struct fs *fs, struct snapshot_key key)
{
    struct snapshot **place = &fs->snapshots;
    while (*place && !(belongs(*place, key) && !strcmp((*place)->name, key.name)))
        place = &(*place)->next;
    return place;
}

/* The same for the name that snapshot_list() gives. The actor's own snapshot comes first. */
static struct snapshot **find_listed(struct fs *fs, struct snapshot_key key)
{
    struct snapshot **place = find(fs, key);
    if (*place || !*key.name)
        return place;
    for (place = &fs->snapshots; *place && strcmp(label_of(*place, key).text, key.name) != 0;)
        place = &(*place)->next;
    return place;
}

/* Context: snapshot_lock. Returns what the link points at as a list of one, or NULL. */
static struct snapshot *unlist(struct snapshot **place)
{
    struct snapshot *const snapshot = *place;
    if (snapshot) {
        *place = snapshot->next;
        snapshot->next = NULL;
    }
    return snapshot;
}

/*
 * Context: a freeze. A snapshot takes space, so the actor must be able to write to some directory
 * of the tree, as it would to make a copy with cp(1). Returns -EDQUOT otherwise.
 */
static int check_room(struct fs *fs, struct inode *inode, const struct actor *actor)
{
    AUTO(subtree_end) struct subtree subtree = {0};
    int rc = 0;
    for (void *unused; !rc;) {
        if (inode_is_dir(inode) && !actor_cover(actor, inode)) {
            freeze_inode(fs, inode);
            if (actor_may(actor, inode, W_OK | X_OK))
                break;
            if (actor_may(actor, inode, R_OK | X_OK))
                rc = subtree_enter(&subtree, &inode->node, NULL);
        }
        const struct dentry *const entry = subtree_next(&subtree, &unused);
        if (entry)
            inode = inode_of(dentry_node(entry));
        else if (!rc)
            rc = -EDQUOT;
    }
    return rc;
}

static int take(struct fs *fs, struct snapshot_key key, struct snapshot **replaced)
{
    const size_t name_size = strlen(key.name) + 1;
    struct snapshot *const snapshot = malloc(sizeof *snapshot + name_size);
    if (!snapshot)
        return -ENOMEM;
    *snapshot = (struct snapshot){.dir = key.dir, .maker = maker_of(key)};
    memcpy(snapshot->name, key.name, name_size);

    freeze_begin(fs, FREEZE_WRITES);
    int rc = actor_is_limited(key.actor) ? check_room(fs, key.dir, key.actor) : 0;
    if (!rc)
        rc = copy_tree(fs, key.dir, COPY_SNAPSHOT, key.actor, &snapshot->root);
    fs->epoch = ++fs->generations;
    freeze_end(fs);
    if (rc) {
        free(snapshot);
        return rc;
    }
    inode_get(key.dir);
    *replaced = unlist(find(fs, key));
    *find(fs, key) = snapshot;
    return 0;
}

int snapshot_take(struct fs *fs, struct snapshot_key key, bool replace)
{
    if (!name_is_valid(key.name))
        return -EINVAL;
    if (!inode_is_dir(key.dir))
        return -ENOTDIR;

    fs_prune_snapshots(fs);
    struct snapshot *replaced = NULL;
    rwlock_lock(&fs->snapshot_lock);
    const struct snapshot *const old = *find(fs, key);
    const int rc = old && old == fs->base ? -ETXTBSY
                   : old && !replace      ? -EEXIST
                                          : take(fs, key, &replaced);
    rwlock_unlock(&fs->snapshot_lock);
    fs_free_snapshots(fs, replaced);
    return rc;
}

int snapshot_delete(struct fs *fs, struct snapshot_key key)
{
    rwlock_lock(&fs->snapshot_lock);
    struct snapshot **const place = find_listed(fs, key);
    const int rc = !*place ? -ENOENT : *place == fs->base ? -ETXTBSY : 0;
    struct snapshot *const snapshot = rc ? NULL : unlist(place);
    rwlock_unlock(&fs->snapshot_lock);
    fs_free_snapshots(fs, snapshot);
    return rc;
}

int snapshot_list(struct fs *fs, struct snapshot_key key, struct array *names)
{
    int rc = 0;
    RWLOCK_GUARD(&fs->snapshot_lock);
    for (const struct snapshot *at = fs->snapshots; at && !rc; at = at->next) {
        const struct formatted label = label_of(at, key);
        if (*label.text)
            rc = array_append(names, label.text, strlen(label.text) + 1);
    }
    return rc;
}

/* Context: a freeze. Makes a private copy of the live tree that has saved's files in the scope. */
static int blend(struct fs *fs, struct snapshot_key key, struct inode *saved, struct inode **out)
{
    struct inode *copy;
    int rc = changes_check_scope(fs, saved, key.dir, key.scope, key.actor);
    if (rc || (rc = copy_tree(fs, key.dir, COPY_SALVAGED, NULL, &copy)))
        return rc;
    *out = copy;
    struct array changes = {0};
    if (!(rc = changes_find(fs, copy, saved, key.scope, &changes)))
        rc = changes_patch(fs, &changes, false);
    changes_free(fs, &changes);
    return rc;
}

int snapshot_rollback(struct fs *fs, struct snapshot_key key, const struct invalidator *invalidator)
{
    struct plan plan = {.fs = fs, .actor = key.actor};
    struct inode *blended = NULL;
    int rc = -ENOENT;
    rwlock_lock(&fs->snapshot_lock);
    const struct snapshot *const snapshot = *find(fs, key);
    if (snapshot) {
        freeze_begin(fs, FREEZE_ALL);
        rc = key.scope.size ? blend(fs, key, snapshot->root, &blended) : 0;
        if (!rc)
            rc = rollback_to(&plan, key.dir, blended ? blended : snapshot->root, invalidator);
        freeze_end(fs);
    }
    rwlock_unlock(&fs->snapshot_lock);
    plan_free(&plan);
    if (blended)
        inode_discard_tree(fs, blended);
    fs_prune_snapshots(fs);
    return rc;
}

int snapshot_stage(struct fs *fs, struct snapshot_key key, struct name name, struct inode **stage)
{
    int rc = -ESRCH;
    RWLOCK_GUARD(&fs->snapshot_lock);
    const struct snapshot *const snapshot = *find(fs, key);
    if (snapshot) {
        freeze_begin(fs, FREEZE_WRITES);
        rc = stage_clone(fs, snapshot->root, name, key.actor, stage);
        freeze_end(fs);
    }
    return rc;
}

int snapshot_diff(struct fs *fs, struct snapshot_key key, struct array *coded)
{
    int rc = -ENOENT;
    RWLOCK_GUARD(&fs->snapshot_lock);
    const struct snapshot *const snapshot = *find(fs, key);
    if (snapshot) {
        freeze_begin(fs, FREEZE_WRITES);
        if (!(rc = changes_check_scope(fs, snapshot->root, key.dir, key.scope, key.actor)))
            rc = diff_trees(fs, key.dir, snapshot->root, key.actor, coded);
        freeze_end(fs);
    }
    return rc;
}

/* The total can be below zero for a moment, while two threads pass a block back and forth. */
uint64_t snapshot_space(struct fs *fs)
{
    fs_prune_snapshots(fs);
    const int64_t bytes = fs->store.snapshot_space;
    return bytes > 0 ? (uint64_t)bytes : 0;
}
