#include "fs/snapshot/changes.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/core/file.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/compare.h"
#include "fs/snapshot/copy.h"

/* A path that is a directory in at least one of the trees, while its entries are visited. */
struct level {
    struct inode *from, *to; /* NULL unless a directory */
    size_t index;            /* of its change */
    size_t path_length;
    uint32_t from_row, to_row;
    bool changed; /* its change stays even if nothing below it has one */
};

struct finding {
    struct fs *fs;
    struct inode *top; /* of the new tree */
    struct scope scope;
    struct array *changes;
    struct array levels;
    struct array path;
    struct map linked; /* the changed files of the new tree that have several names */
};

static bool is_dir(const struct inode *inode)
{
    return inode && inode_is_dir(inode);
}

static uint32_t count_names(const struct inode *inode)
{
    return inode_is_dir(inode) ? 1 : inode_attr(inode).nlink;
}

const char *change_name(const struct change *change)
{
    const char *const slash = strrchr(change->path, '/');
    return slash ? slash + 1 : change->path;
}

static struct inode *child_of(struct fs *fs, const struct inode *dir, struct name name)
{
    const struct dentry *const entry =
        is_dir(dir) ? dcache_find(&fs->tree, &dir->node, name) : NULL;
    return entry ? inode_of(dentry_node(entry)) : NULL;
}

/* The answer is yes inside a directory that the actor may not search, so as to tell it nothing. */
static bool has_path(struct fs *fs, struct inode *at, const char *path, const struct actor *actor)
{
    while (at && *path) {
        freeze_inode(fs, at);
        if (is_dir(at) && (actor_cover(actor, at) & COVER_HIDDEN || !actor_may(actor, at, X_OK)))
            break;
        const size_t length = strcspn(path, "/");
        at = child_of(fs, at, (struct name){path, length});
        path += length + (path[length] == '/');
    }
    return at;
}

int changes_check_scope(struct fs *fs, struct inode *saved, struct inode *live, struct scope scope,
                        struct actor *actor)
{
    for (const char *path = NULL; (path = scope_next(scope, path));) {
        if (!has_path(fs, live, path, actor) && !has_path(fs, saved, path, NULL)) {
            array_append_text(&actor->where, path);
            return -ENXIO;
        }
    }
    return 0;
}

static bool leads_to_scope(const struct finding *self)
{
    for (const char *path = NULL; (path = scope_next(self->scope, path));)
        if (scope_path_covers(self->path.bytes, path))
            return true;
    return false;
}

/* For now, change.to is borrowed from the new tree and the path is unset. */
static int visit(struct finding *self, struct change change)
{
    change.in_scope = change.in_scope || scope_covers(self->scope, self->path.bytes);
    if (!change.in_scope && !leads_to_scope(self))
        return 0;
    if (change.to)
        freeze_inode(self->fs, change.to);
    if (!change.in_scope && !is_dir(change.to))
        change.to = NULL;

    bool changed = change.in_scope &&
                   !(change.from && change.to && compare_is_untouched(change.to, change.from));
    if (change.to && count_names(change.to) > 1) {
        if (changed && !map_at(&self->linked, (uintptr_t)change.to))
            return -ENOMEM;
        changed |= map_number(&self->linked, (uintptr_t)change.to) != 0;
    }
    const struct level level = {is_dir(change.from) ? change.from : NULL,
                                is_dir(change.to) ? change.to : NULL, self->changes->count,
                                self->path.count, .changed = changed || !self->changes->count};
    if (!level.from && !level.to && !changed)
        return 0;
    if ((level.from || level.to) && array_push(&self->levels, &level, sizeof level))
        return -ENOMEM;
    change.path = strdup(self->path.bytes);
    if (change.path && !array_push(self->changes, &change, sizeof change))
        return 0;
    free(change.path);
    return -ENOMEM;
}

/* Goes through the new directory's entries, and then those that only the old one has. */
static const struct dentry *next_entry(struct fs *fs, struct level *level, struct change *out)
{
    const struct dentry *entry = level->to ? dcache_each(&level->to->node, &level->to_row) : NULL;
    if (entry) {
        out->to = inode_of(dentry_node(entry));
        out->from = child_of(fs, level->from, dentry_name(entry));
        return entry;
    }
    if (!level->from || (level->to && compare_is_untouched(level->to, level->from)))
        return NULL;
    while ((entry = dcache_each(&level->from->node, &level->from_row)) &&
           child_of(fs, level->to, dentry_name(entry)))
        continue;
    out->from = entry ? inode_of(dentry_node(entry)) : NULL;
    return entry;
}

static void drop_last(struct array *changes)
{
    free(changes_at(changes, --changes->count)->path);
}

static int walk(struct finding *self, struct inode *from)
{
    array_cut(&self->path, 0);
    int rc = visit(self, (struct change){.from = from, .to = self->top});
    while (!rc && self->levels.count) {
        struct level *const level = (struct level *)self->levels.items + self->levels.count - 1;
        struct change change = {.parent = level->index,
                                .in_scope = changes_at(self->changes, level->index)->in_scope};
        const struct dentry *const entry = next_entry(self->fs, level, &change);
        if (!entry) {
            if (!level->changed && self->changes->count == level->index + 1)
                drop_last(self->changes);
            self->levels.count--;
            continue;
        }
        array_cut(&self->path, level->path_length);
        array_append_text(&self->path, level->path_length ? "/" : "");
        rc = array_append(&self->path, entry->name, entry->length);
        if (!rc)
            rc = visit(self, change);
    }
    return rc;
}

int changes_find(struct fs *fs, struct inode *from, struct inode *to, struct scope scope,
                 struct array *changes)
{
    struct finding self = {fs, to, scope, .changes = changes};
    int rc = array_append_text(&self.path, "");
    if (!rc)
        rc = walk(&self, from);
    /* The first walk may have passed one name of a file before another showed it as changed. */
    if (!rc && self.linked.count) {
        for (size_t i = 0; i < self.linked.capacity; i++)
            self.linked.slots[i].number = self.linked.slots[i].key != 0;
        while (changes->count)
            drop_last(changes);
        rc = walk(&self, from);
    }

    AUTO(map_free) struct map copies = {0};
    for (size_t i = 0; i < changes->count; i++) {
        struct change *const change = changes_at(changes, i);
        struct inode *const inode = change->to;
        change->to = NULL;
        change->damaged = inode && file_is_damaged(inode);
        if (!rc && inode)
            rc = copy_once(fs, &copies, inode, COPY_FROZEN, &change->to);
    }
    map_free(&self.linked);
    array_free(&self.levels);
    array_free(&self.path);
    return rc;
}

struct patching {
    struct fs *fs;
    const struct array *changes;
    bool in_snapshot;
    struct inode **dirs; /* for each change, the directory that its path names in the result */
    struct map copies;
};

static int copy_for_tree(struct patching *self, struct inode *inode, struct inode **out)
{
    const int rc = copy_once(self->fs, &self->copies, inode,
                             self->in_snapshot ? COPY_CRASHED : COPY_FROZEN, out);
    if (!rc && self->in_snapshot && !(*out)->data.in_snapshot)
        inode_enter_snapshot(self->fs, *out);
    return rc;
}

/* Context: dir's lock, which this releases. No other inode has the generation that dir gets. */
static void end_edit(struct fs *fs, struct inode *dir, struct node_attr *attr)
{
    dir->generation = ++fs->generations;
    attr_stamp(fs, attr, STAMP_MTIME | STAMP_CTIME);
    inode_publish(dir, attr);
    inode_unlock(dir);
}

static void remove_entry(struct fs *fs, struct inode *dir, const char *name)
{
    struct node_attr attr;
    inode_lock(dir, &attr);
    struct inode *const old = inode_of(
        dcache_remove(&fs->tree, &dir->node, dcache_find(&fs->tree, &dir->node, name_of(name))));
    attr.nlink -= inode_is_dir(old);
    end_edit(fs, dir, &attr);

    if (count_names(old) > 1) {
        inode_lock(old, &attr);
        attr.nlink--;
        node_attr_write(&old->node, &attr);
        inode_unlock(old);
        counter_release(&fs->inodes, old->flags & INODE_UNCHARGED ? 0 : 1);
    }
    inode_put(fs, old);
    deferred_poll(&fs->tree.deferred);
}

static int add_entry(struct patching *self, size_t index)
{
    struct fs *const fs = self->fs;
    const struct change *const change = changes_at(self->changes, index);
    struct inode *const dir = self->dirs[change->parent];
    struct node_attr attr;
    inode_lock(dir, &attr);
    struct dentry *const entry =
        dcache_prepare(&fs->tree, &dir->node, name_of(change_name(change)));
    inode_unlock(dir);
    struct inode *copy;
    const int rc = entry ? copy_for_tree(self, change->to, &copy) : -ENOMEM;
    if (rc) {
        dcache_entry_discard(&fs->tree, entry);
        return rc;
    }
    if (inode_is_dir(copy)) {
        inode_lock(self->dirs[index] = copy, &attr);
        attr.nlink = 2;
        end_edit(fs, copy, &attr);
    }
    inode_lock(dir, &attr);
    dcache_insert(&dir->node, entry, &copy->node);
    attr.nlink += inode_is_dir(copy);
    end_edit(fs, dir, &attr);
    return 0;
}

/* dir has the same names as model by now, and becomes the same directory in the same state. */
static int take_attributes(struct patching *self, struct inode *dir, struct inode *model)
{
    struct inode *copy;
    const int rc = copy_for_tree(self, model, &copy);
    if (rc)
        return rc;
    struct node_attr own;
    struct node_attr attr = inode_attr(copy);
    inode_lock(dir, &own);
    inode_exchange_extras(dir, copy);
    dir->lineage = copy->lineage;
    attr.nlink = own.nlink;
    inode_publish(dir, &attr);
    inode_unlock(dir);
    inode_put(self->fs, copy);
    return 0;
}

int changes_patch(struct fs *fs, const struct array *changes, bool in_snapshot)
{
    struct patching self = {fs, changes, in_snapshot,
                            .dirs = calloc(changes->count, sizeof(struct inode *))};
    if (!self.dirs)
        return -ENOMEM;
    for (size_t i = changes->count; i--;) {
        const struct change *const change = changes_at(changes, i);
        if (is_dir(change->from) && (is_dir(change->to) || !change->in_scope))
            self.dirs[i] = change->from;
        else if (change->from)
            remove_entry(fs, changes_at(changes, change->parent)->from, change_name(change));
    }
    int rc = 0;
    for (size_t i = 0; i < changes->count && !rc; i++)
        if (changes_at(changes, i)->to && !self.dirs[i])
            rc = add_entry(&self, i);
    for (size_t i = 0; i < changes->count && !rc; i++)
        if (self.dirs[i] && changes_at(changes, i)->in_scope)
            rc = take_attributes(&self, self.dirs[i], changes_at(changes, i)->to);
    fs->epoch = ++fs->generations;
    map_free(&self.copies);
    free(self.dirs);
    return rc;
}

void changes_free(struct fs *fs, struct array *changes)
{
    for (; changes->count; drop_last(changes)) {
        struct inode *const copy = changes_at(changes, changes->count - 1)->to;
        if (copy)
            inode_put(fs, copy);
        deferred_poll(&fs->tree.deferred);
    }
    array_free(changes);
}
