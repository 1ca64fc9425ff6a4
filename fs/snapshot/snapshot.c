#include "fs/snapshot/snapshot.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "fs/core/directory.h"
#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/copy.h"
#include "fs/snapshot/rollback.h"

static int copy_within_limits(struct fs *fs, struct inode *top, enum copy_purpose purpose,
                              struct inode **out)
{
    const int rc = copy_tree(fs, top, purpose, out);
    if (rc == -ENOSPC)
        fs_note_refusal(fs);
    return rc;
}

int snapshot_clone(struct fs *fs, struct inode *source, struct inode *dir, struct name name,
                   const struct invalidator *invalidator)
{
    if (!invalidator && fs->mounted)
        return -EBUSY;
    struct inode *copy;
    int rc = directory_check_name(dir, name);
    if (rc)
        return rc;
    freeze_inode(fs, source);
    freeze_inode(fs, dir);
    if (dcache_find(&fs->tree, &dir->node, name))
        return -EEXIST;
    if (source->orphan || dir->orphan)
        return -ENOENT;
    if (invalidator && ((rc = invalidator->stale_name(invalidator->context, dir, name)) ||
                        (rc = invalidator->stale_inode(invalidator->context, dir))))
        return rc;
    if ((rc = copy_within_limits(fs, source, COPY_CLONE, &copy)))
        return rc;
    struct node_attr attr;
    struct dentry *entry;
    if ((rc = directory_begin_add(fs, dir, name, &attr, &entry))) {
        inode_discard_tree(fs, copy);
        return rc;
    }
    entry->mark = invalidator;
    directory_end_add(fs, dir, &attr, entry, copy);
    fs->closed_changes++;
    return 0;
}

static bool name_is_valid(const char *name)
{
    if (!*name || strlen(name) > SNAPSHOT_NAME_MAX)
        return false;
    for (size_t width; *name; name += width)
        if (!(width = text_printable(name)))
            return false;
    return true;
}

/* Context: snapshot_lock. The link that points at it, or the list's last one. */
static struct snapshot **find(struct fs *fs, const char *name)
{
    struct snapshot **place = &fs->snapshots;
    while (*place && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    return place;
}

static int take(struct fs *fs, const char *name, struct snapshot **place)
{
    const size_t name_size = strlen(name) + 1;
    struct snapshot *const snapshot = malloc(sizeof *snapshot + name_size);
    if (!snapshot)
        return -ENOMEM;

    freeze_begin(fs, FREEZE_WRITES);
    const int rc = copy_within_limits(fs, fs_root(fs), COPY_SNAPSHOT, &snapshot->root);
    fs->epoch++;
    freeze_end(fs);
    if (rc) {
        free(snapshot);
        return rc;
    }
    snapshot->next = NULL;
    memcpy(snapshot->name, name, name_size);
    *place = snapshot;
    return 0;
}

int snapshot_take(struct fs *fs, const char *name)
{
    if (!name_is_valid(name))
        return -EINVAL;

    rwlock_lock(&fs->snapshot_lock);
    struct snapshot **const place = find(fs, name);
    const int rc = *place ? -EEXIST : take(fs, name, place);
    rwlock_unlock(&fs->snapshot_lock);
    return rc;
}

int snapshot_delete(struct fs *fs, const char *name)
{
    rwlock_lock(&fs->snapshot_lock);
    struct snapshot **const place = find(fs, name);
    struct snapshot *const snapshot = *place;
    if (snapshot)
        *place = snapshot->next;
    rwlock_unlock(&fs->snapshot_lock);

    if (!snapshot)
        return -ENOENT;
    inode_discard_tree(fs, snapshot->root);
    free(snapshot);
    return 0;
}

int snapshot_list(struct fs *fs, struct array *names)
{
    int rc = 0;
    rwlock_lock(&fs->snapshot_lock);
    for (const struct snapshot *at = fs->snapshots; at && !rc; at = at->next)
        rc = array_append(names, at->name, strlen(at->name) + 1);
    rwlock_unlock(&fs->snapshot_lock);
    return rc;
}

int snapshot_rollback(struct fs *fs, const char *name, const struct invalidator *invalidator)
{
    int rc = -ENOENT;

    rwlock_lock(&fs->snapshot_lock);
    const struct snapshot *const snapshot = *find(fs, name);
    if (snapshot) {
        freeze_begin(fs, FREEZE_ALL);
        rc = !invalidator && fs->mounted ? -EBUSY : rollback_to(fs, snapshot->root, invalidator);
        fs->closed_changes += !rc;
        if (!rc && invalidator && invalidator->rolled_back)
            invalidator->rolled_back(invalidator->context);
        freeze_end(fs);
    }
    rwlock_unlock(&fs->snapshot_lock);

    return rc;
}
