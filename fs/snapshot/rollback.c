/*
 * First a plan is made, which does all the allocating; applying it cannot fail.
 *
 * A directory that is in both trees stays the same inode, wherever it has moved, and so does an
 * unchanged file. A changed file is replaced by a new inode, as a rename would replace it.
 */
#include "fs/snapshot/rollback.h"

#include <errno.h>
#include <limits.h>

#include "base/array.h"
#include "base/map.h"
#include "fs/core/export.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/copy.h"
#include "walk/subtree.h"

/* One lineage: its inode in each tree, if it has one there, and the one it will have. */
struct member {
    struct inode *live, *saved;
    struct inode *target; /* live, or a reference to a copy of saved */

    /* For directories. */
    const struct dentry *saved_entry; /* NULL for the root */
    size_t saved_parent;
    uint64_t additions;
    struct xattr *xattrs; /* to swap with live's */
    bool edited, disturbed;
};

/* In this order, a lock-free reader finds each entry as it was or as it will be. */
enum stage {
    STAGE_FILL_RESTORED,
    STAGE_NAME,
    STAGE_REMOVE,
    STAGES,
};

struct edit {
    size_t dir;           /* a member */
    struct dentry *entry; /* in the directory, or new and without a node */
    struct node *node;    /* what it will name, or NULL; afterwards, a reference to what it did */
    bool addition;
    enum stage stage;
};

struct plan {
    struct fs *fs;
    struct map lineages; /* -> index in members + 1 */
    struct array members, edits;
};

static struct member *member_at(const struct plan *plan, size_t index)
{
    return (struct member *)plan->members.items + index;
}

static struct edit *edit_at(const struct plan *plan, size_t index)
{
    return (struct edit *)plan->edits.items + index;
}

static int member_for(struct plan *plan, const struct inode *inode, size_t *index)
{
    struct map_slot *const slot = map_at(&plan->lineages, inode->lineage);
    if (!slot || (!slot->number && !array_grow(&plan->members, sizeof(struct member), 1)))
        return -ENOMEM;
    if (!slot->number)
        slot->number = plan->members.count;
    *index = slot->number - 1;
    return 0;
}

static bool is_restamped(const struct member *member)
{
    return member->target == member->live && member->live->generation != member->saved->generation;
}

static bool is_doomed(const struct member *member)
{
    return member->live && member->target != member->live;
}

static struct inode *directory_of(const struct member *member)
{
    return member->target ? member->target : member->live;
}

/* Notes an inode of one tree. entry and parent say where it is; entry is NULL for the root. */
typedef int visitor(struct plan *plan, size_t index, struct inode *inode,
                    const struct dentry *entry, size_t parent);

static int visit_tree(struct plan *plan, struct inode *root, visitor *visit)
{
    struct subtree subtree = {0};
    struct inode *inode = root;
    const struct dentry *entry = NULL;
    void *parent = NULL;
    int rc;
    do {
        size_t index;
        if (entry)
            inode = inode_of(dentry_node(entry));
        if ((rc = member_for(plan, inode, &index)) ||
            (rc = visit(plan, index, inode, entry, (uintptr_t)parent)))
            break;
        if (inode_is_dir(inode))
            rc = subtree_enter(&subtree, &inode->node, (void *)(uintptr_t)index);
    } while (!rc && (entry = subtree_next(&subtree, &parent)));
    subtree_end(&subtree);
    return rc;
}

static int note_live(struct plan *plan, size_t index, struct inode *inode,
                     const struct dentry *entry, size_t parent)
{
    (void)entry;
    (void)parent;
    freeze_inode(plan->fs, inode);
    member_at(plan, index)->live = inode;
    return 0;
}

static int add_edit(struct plan *plan, struct edit edit)
{
    struct edit *const place = array_grow(&plan->edits, sizeof edit, 1);
    if (!place)
        return -ENOMEM;
    *place = edit;
    if (!edit.node)
        place->stage = STAGE_REMOVE;
    else
        place->stage = member_at(plan, edit.dir)->live ? STAGE_NAME : STAGE_FILL_RESTORED;
    member_at(plan, edit.dir)->edited = member_at(plan, edit.dir)->disturbed = true;
    return 0;
}

/* Plans that a directory's name will lead to member's target. */
static int plan_name(struct plan *plan, size_t parent, struct name name, struct member *member)
{
    struct tree *const tree = &plan->fs->tree;
    struct node *const dir = &member_at(plan, parent)->target->node;
    struct edit edit = {
        .dir = parent, .entry = dcache_find(tree, dir, name), .node = &member->target->node};
    if (edit.entry && dentry_node(edit.entry) == edit.node)
        return 0;

    member->disturbed = true;
    if (edit.entry)
        return add_edit(plan, edit);

    rwlock_lock(&dir->lock);
    int rc = dcache_reserve(tree, dir, ++member_at(plan, parent)->additions);
    rwlock_unlock(&dir->lock);
    edit.addition = true;
    if (!rc && !(edit.entry = dcache_entry_new(tree, name)))
        rc = -ENOMEM;
    if (rc || (rc = add_edit(plan, edit)))
        dcache_entry_discard(tree, edit.entry);
    return rc;
}

static int note_saved(struct plan *plan, size_t index, struct inode *inode,
                      const struct dentry *entry, size_t parent)
{
    struct member *const member = member_at(plan, index);
    int rc = 0;
    if (!member->saved) {
        member->saved = inode;
        member->saved_entry = entry;
        member->saved_parent = parent;
        if (member->live && (inode_is_dir(inode) || member->live->generation == inode->generation))
            member->target = member->live;
        else
            rc = copy_inode(plan->fs, inode, COPY_RESTORED, &member->target);
    }
    if (!rc && is_restamped(member)) {
        member_at(plan, parent)->disturbed = true;
        rc = xattrs_copy(plan->fs, inode->xattrs, COUNTER_FORCE, &member->xattrs);
    }
    return rc || !entry ? rc : plan_name(plan, parent, dentry_name(entry), member);
}

static int plan_removals(struct plan *plan, size_t index)
{
    const struct member *const member = member_at(plan, index);
    if (!member->live || !inode_is_dir(member->live) || (member->saved && !is_restamped(member)))
        return 0;

    int rc = 0;
    struct dentry *entry;
    for (uint32_t row = 0; !rc && (entry = dcache_each(&member->live->node, &row));)
        if (!member->saved ||
            !dcache_find(&plan->fs->tree, &member->saved->node, dentry_name(entry)))
            rc = add_edit(plan, (struct edit){.dir = index, .entry = entry});
    return rc;
}

/* Leaves out a path that no system call would take. */
static int tell_path(const struct plan *plan, const struct member *member,
                     const struct invalidator *invalidator)
{
    char path[PATH_MAX];
    char *start = &path[sizeof path - 1];
    *start = '\0';
    for (; member->saved_entry; member = member_at(plan, member->saved_parent)) {
        const struct name name = dentry_name(member->saved_entry);
        if ((size_t)(start - path) < name.length + 2)
            return 0;
        start = memcpy(start - name.length, name.bytes, name.length);
        *--start = '/';
    }
    *--start = '.';
    return invalidator->stale_path(invalidator->context, start);
}

static int tell(const struct plan *plan, const struct invalidator *invalidator)
{
    int rc = 0;
    for (size_t i = 0; i < plan->edits.count && !rc; i++) {
        const struct edit *const edit = edit_at(plan, i);
        struct inode *const dir = directory_of(member_at(plan, edit->dir));
        if (export_knows(plan->fs, dir) &&
            (edit->addition || export_knows(plan->fs, inode_of(dentry_node(edit->entry)))))
            rc = invalidator->stale_name(invalidator->context, dir, dentry_name(edit->entry));
    }
    for (size_t i = 0; i < plan->members.count && !rc; i++) {
        const struct member *const member = member_at(plan, i);
        if (!member->live || !export_knows(plan->fs, member->live))
            continue;
        /* A directory that has moved lists another inode as "..". */
        const bool dir = inode_is_dir(member->live);
        if (is_doomed(member) || is_restamped(member) || (dir && member->disturbed))
            rc = invalidator->stale_inode(invalidator->context, member->live);
        if (!rc && dir && member->disturbed && !is_doomed(member))
            rc = tell_path(plan, member, invalidator);
    }
    return rc;
}

static void apply_edit(const struct plan *plan, struct edit *edit, bool cached)
{
    struct node *const dir = &directory_of(member_at(plan, edit->dir))->node;

    rwlock_lock(&dir->lock);
    if (edit->node) {
        node_get(edit->node);
        edit->entry->mark = cached;
    }
    if (edit->addition) {
        dcache_insert(dir, edit->entry, edit->node);
        edit->node = NULL;
    } else if (edit->node) {
        edit->node = dcache_replace(dir, edit->entry, edit->node);
    } else {
        edit->node = dcache_remove(&plan->fs->tree, dir, edit->entry);
    }
    rwlock_unlock(&dir->lock);
}

static void apply_member(struct fs *fs, struct member *member)
{
    struct inode *const live = member->live;
    if (!live || !(is_doomed(member) || is_restamped(member) || member->edited))
        return;

    struct node_attr attr;
    inode_lock(live, &attr);
    if (is_doomed(member)) {
        inode_orphan(fs, live, &attr);
    } else if (is_restamped(member)) {
        struct xattr *const old = live->xattrs;
        live->xattrs = member->xattrs;
        member->xattrs = old;
        live->generation = member->saved->generation;
        inode_set_user_flags(live, member->saved->flags);
        node_attr_read(&member->saved->node, &attr);
    }
    if (member->edited)
        dcache_tidy(&fs->tree, &live->node);
    inode_publish(live, &attr);
    inode_unlock(live);
}

static void plan_free(struct plan *plan, bool applied)
{
    for (size_t i = 0; i < plan->edits.count; i++) {
        const struct edit *const edit = edit_at(plan, i);
        if (applied && edit->node)
            node_put(&plan->fs->tree, edit->node);
        else if (!applied && edit->addition)
            dcache_entry_discard(&plan->fs->tree, edit->entry);
    }
    for (size_t i = 0; i < plan->members.count; i++) {
        const struct member *const member = member_at(plan, i);
        xattrs_free(plan->fs, member->xattrs);
        if (member->target && member->target != member->live)
            inode_put(plan->fs, member->target);
    }
    array_free(&plan->edits);
    array_free(&plan->members);
    map_free(&plan->lineages);
}

int rollback_to(struct fs *fs, struct inode *saved_root, const struct invalidator *invalidator)
{
    struct plan plan = {.fs = fs};
    int rc = visit_tree(&plan, fs_root(fs), note_live);
    if (!rc)
        rc = visit_tree(&plan, saved_root, note_saved);
    for (size_t i = 0; i < plan.members.count && !rc; i++)
        rc = plan_removals(&plan, i);
    if (!rc && invalidator)
        rc = tell(&plan, invalidator);

    /* Inodes that lose their names stay until plan_free(), which drops the entries' references. */
    for (enum stage stage = 0; stage < STAGES && !rc; stage++)
        for (size_t i = 0; i < plan.edits.count; i++)
            if (edit_at(&plan, i)->stage == stage)
                apply_edit(&plan, edit_at(&plan, i), invalidator);
    for (size_t i = 0; i < plan.members.count && !rc; i++)
        apply_member(fs, member_at(&plan, i));
    plan_free(&plan, !rc);
    return rc;
}
