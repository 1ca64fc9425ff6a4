#include "fs/workspace/salvage.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "fs/core/file.h"
#include "fs/core/inode_impl.h"
#include "fs/snapshot/copy.h"
#include "fs/workspace/update.h"
#include "fs/workspace/workspace.h"

/* Under its own name, such a file would destroy the disk's when the archive is unpacked there. */
static int mark_partial(struct change *change)
{
    const char *const name = change_name(change);
    const size_t kept = (size_t)(name - change->path) +
                        MIN(strlen(name), NAME_LENGTH_MAX - strlen(SALVAGE_PARTIAL));
    char *path;
    if (asprintf(&path, "%.*s" SALVAGE_PARTIAL, (int)kept, change->path) < 0)
        return -ENOMEM;
    free(change->path);
    change->path = path;
    return 0;
}

/* Adds a change that makes the list of removals, which then ends up in the archive. */
static int add_list(struct fs *fs, struct array *changes, const struct array *removed)
{
    struct node_attr attr = {.mode = S_IFREG | 0644, .nlink = 1, .uid = fs->uid, .gid = fs->gid};
    attr_stamp(fs, &attr, STAMP_ATIME | STAMP_MTIME | STAMP_CTIME);
    struct change *const change = array_grow(changes, sizeof *change, 1);
    if (!change || !(change->path = strdup(SALVAGE_REMOVED)))
        return -ENOMEM;
    int rc = inode_new(fs, &attr, 0, NULL, COUNTER_FORCE, &change->to);
    struct progress progress = {.urgent = true};
    while (!rc) {
        inode_lock(change->to, &attr);
        rc =
            data_write(&fs->store, &change->to->data, removed->bytes, removed->count, 0, &progress);
        inode_unlock(change->to);
        if (rc != -EWOULDWAIT)
            break;
        rc = file_wait(fs, &progress);
    }
    return rc;
}

/* Turns the changes into those that fill the empty directory top. */
static int rebase(struct fs *fs, struct array *changes, struct inode *top)
{
    AUTO(array_free) struct array removed = {0};
    int rc = 0;
    for (size_t i = 1; i < changes->count && !rc; i++) {
        struct change *const change = changes_at(changes, i);
        const struct change *const parent = changes_at(changes, change->parent);
        const bool replaced =
            change->to && change->from && inode_is_dir(change->to) != inode_is_dir(change->from);
        if (replaced || (!change->to && change->in_scope &&
                         (!parent->in_scope || (parent->to && inode_is_dir(parent->to)))))
            rc = array_append(&removed, change->path, strlen(change->path) + 1);
        change->from = NULL;
        if (!rc && change->to &&
            (change->damaged || updates_lost_source(fs->store.origins, &change->to->data)))
            rc = mark_partial(change);
    }
    /* Only now, since several names may share one file. */
    for (size_t i = 1; i < changes->count; i++) {
        struct inode *const to = changes_at(changes, i)->to;
        if (to && updates_lost_source(fs->store.origins, &to->data))
            data_forget_origin(&fs->store, &to->data);
    }
    changes_at(changes, 0)->from = top;
    if (!rc && removed.count)
        rc = add_list(fs, changes, &removed);
    return rc;
}

static int make_tree(struct fs *fs, struct scope scope, struct inode **top)
{
    struct array changes = {0};
    int rc = workspace_find_changes(fs, scope, NULL, &changes);
    if (!rc && !(rc = copy_inode(fs, changes_at(&changes, 0)->to, COPY_FROZEN, top))) {
        (*top)->node.parent = &(*top)->node;
        if ((rc = rebase(fs, &changes, *top)) || (rc = changes_patch(fs, &changes, false)))
            inode_discard_tree(fs, *top);
    }
    changes_free(fs, &changes);
    return rc;
}

int salvage_changes(struct save *save, struct scope scope, struct error *error)
{
    struct fs *const fs = save->fs;
    pthread_mutex_lock(&fs->store.origins->applying);
    int rc = make_tree(fs, scope, &save->top);
    pthread_mutex_unlock(&fs->store.origins->applying);
    if (rc)
        return error_system(error, rc, "cannot write the archive");
    save->unchecked = true;
    rc = save_stream(save, error);
    inode_discard_tree(fs, save->top);
    return rc;
}
