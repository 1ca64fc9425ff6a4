#include "fs/snapshot/plan.h"

#include <errno.h>
#include <unistd.h>

#include "fs/core/freeze.h"
#include "fs/snapshot/compare.h"
#include "fs/snapshot/copy.h"
#include "walk/subtree.h"

static void *companion_of(size_t index)
{
    return (void *)(uintptr_t)index;
}

static int add_live(struct plan *plan, struct position live)
{
    const size_t index = plan->pairs.count;
    struct pair *const pair = array_grow(&plan->pairs, sizeof *pair, 1);
    struct map_slot *const address = map_at(&plan->indexes, (uintptr_t)live.inode);
    struct map_slot *const lineage = map_at(&plan->lineages, live.inode->lineage);
    if (!pair || !address || !lineage)
        return -ENOMEM;
    pair->live = live;
    pair->twin = lineage->number;
    pair->covered =
        index && (plan_pair(plan, live.parent)->covered || actor_cover(plan->actor, live.inode));
    pair->carries = index && actor_cover(plan->actor, live.inode);
    address->number = lineage->number = index;
    return 0;
}

/* Freezes the live tree, and adds a pair for each of its directories. */
static int survey(struct plan *plan, struct inode *top)
{
    AUTO(subtree_end) struct subtree subtree = {0};
    struct position at = {.inode = top};
    int rc = 0;
    do {
        freeze_inode(plan->fs, at.inode);
        if (at.entry && actor_cover(plan->actor, at.inode))
            for (size_t i = at.parent; i && !plan_pair(plan, i)->carries;
                 i = plan_pair(plan, i)->live.parent)
                plan_pair(plan, i)->carries = true;
        if (inode_is_dir(at.inode) && !(rc = add_live(plan, at)))
            rc = subtree_enter(&subtree, &at.inode->node, companion_of(plan->pairs.count - 1));

        void *parent;
        if ((at.entry = rc ? NULL : subtree_next(&subtree, &parent)))
            at = (struct position){inode_of(dentry_node(at.entry)), at.entry, (uintptr_t)parent};
    } while (at.entry);
    return rc;
}

static int add_edit(struct plan *plan, struct edit edit)
{
    plan_pair(plan, edit.dir)->edited = plan_pair(plan, edit.dir)->disturbed = true;
    return array_push(&plan->edits, &edit, sizeof edit);
}

/* Takes over the reference in edit.next. */
static int add_naming(struct plan *plan, struct edit edit, struct name name)
{
    struct tree *const tree = &plan->fs->tree;
    struct pair *const pair = plan_pair(plan, edit.dir);
    int rc = 0;
    if (!edit.old) {
        rwlock_lock(&pair->target->node.lock);
        rc = dcache_reserve(tree, &pair->target->node, ++pair->additions);
        rwlock_unlock(&pair->target->node.lock);
        if (!rc && !(edit.entry = dcache_entry_new(tree, name)))
            rc = -ENOMEM;
    }
    if (rc || (rc = add_edit(plan, edit))) {
        dcache_entry_discard(tree, edit.old ? NULL : edit.entry);
        inode_put(plan->fs, edit.next);
    }
    return rc;
}

static int restore(struct plan *plan, struct inode *saved, enum copy_purpose purpose,
                   struct inode **out)
{
    const int rc = copy_inode(plan->fs, saved, purpose, out);
    if (!rc)
        actor_adopt(plan->actor, plan->fs, *out);
    return rc;
}

static bool has_several_names(const struct inode *file)
{
    return inode_attr(file).nlink > 1;
}

static int remember(struct plan *plan, const struct inode *file, struct inode *match)
{
    struct map_slot *const slot = map_at(&plan->linked, (uintptr_t)file);
    if (slot)
        slot->pointer = match;
    return slot ? 0 : -ENOMEM;
}

static struct inode *match_of(const struct plan *plan, const struct inode *file)
{
    return (struct inode *)(uintptr_t)map_number(&plan->linked, (uintptr_t)file);
}

/* One name of a saved file that has several, at which the live file may stay. */
struct kept_name {
    struct position saved;
    struct edit edit;
};

static int keep_file(struct plan *plan, struct position saved, struct edit edit)
{
    if (!has_several_names(saved.inode))
        return has_several_names(edit.old) ? remember(plan, edit.old, saved.inode) : 0;
    const struct kept_name kept = {saved, edit};
    if (array_push(&plan->kept_names, &kept, sizeof kept) || remember(plan, edit.old, saved.inode))
        return -ENOMEM;
    return remember(plan, saved.inode, edit.old);
}

static int link_copy(struct plan *plan, struct position saved, struct edit edit)
{
    inode_get(edit.next = match_of(plan, saved.inode));
    edit.links = true;
    return add_naming(plan, edit, dentry_name(saved.entry));
}

/*
 * A rename or a link changes a file's generation, so an untouched file can only be where the
 * snapshot has it. It may still lack a name, if that name's directory has left the tree. The plan
 * never adds a link to a live file, since ln(1) might refuse the actor that. It restores a copy
 * under all of the file's names instead.
 */
static int plan_file(struct plan *plan, struct position saved, struct edit edit)
{
    const struct inode *const match = match_of(plan, saved.inode);
    if (match
            ? match == edit.old
            : edit.old && compare_is_untouched(edit.old, saved.inode) && !match_of(plan, edit.old))
        return keep_file(plan, saved, edit);
    const bool match_is_copy = match && !match_of(plan, match);
    if (match_is_copy)
        return link_copy(plan, saved, edit);

    int rc = restore(plan, saved.inode, COPY_RESTORED, &edit.next);
    if (!rc)
        rc = add_naming(plan, edit, dentry_name(saved.entry));
    return rc || !has_several_names(saved.inode) ? rc : remember(plan, saved.inode, edit.next);
}

/* If a later name made a file need a copy, its earlier names must get that copy too. */
static int revise_kept_names(struct plan *plan)
{
    const struct kept_name *const names = plan->kept_names.items;
    int rc = 0;
    for (size_t i = 0; i < plan->kept_names.count && !rc; i++)
        if (match_of(plan, names[i].saved.inode) != names[i].edit.old)
            rc = link_copy(plan, names[i].saved, names[i].edit);
    return rc;
}

/* The live pair for a saved directory, preferably the one in its place; or 0. */
static size_t match_directory(const struct plan *plan, const struct inode *saved,
                              const struct inode *in_place)
{
    size_t index = in_place && in_place->lineage == saved->lineage
                       ? map_number(&plan->indexes, (uintptr_t)in_place)
                       : 0;
    if (index && !plan_pair(plan, index)->target)
        return index;
    index = map_number(&plan->lineages, saved->lineage);
    while (index && plan_pair(plan, index)->target)
        index = plan_pair(plan, index)->twin;
    return index;
}

/* Only a directory's owner may restore its times. For another actor, an edit updates them. */
static int keep_directory(struct plan *plan, struct pair *pair)
{
    struct inode *const live = pair->target = pair->live.inode;
    struct inode *const saved = pair->saved.inode;
    pair->differs = !saved || !compare_is_untouched(live, saved);
    if (!saved || !pair->differs)
        return 0;
    plan_pair(plan, pair->saved.parent)->disturbed = true;
    if (!actor_is_limited(plan->actor) || !compare_metadata(live, saved))
        return restore(plan, saved, COPY_FROZEN, &pair->model);
    return actor_owns(plan->actor, live) ? copy_inode(plan->fs, saved, COPY_FROZEN, &pair->model)
                                         : 0;
}

static int plan_subdirectory(struct plan *plan, struct position saved, struct edit edit,
                             size_t *index)
{
    if (!(*index = match_directory(plan, saved.inode, edit.old))) {
        *index = plan->pairs.count;
        if (!array_grow(&plan->pairs, sizeof(struct pair), 1))
            return -ENOMEM;
    }
    struct pair *const pair = plan_pair(plan, *index);
    pair->saved = saved;
    const int rc = pair->live.inode ? keep_directory(plan, pair)
                                    : restore(plan, saved.inode, COPY_RESTORED, &pair->target);
    if (rc || pair->target == edit.old)
        return rc;
    pair->moves = pair->disturbed = true;
    inode_get(edit.next = pair->target);
    return add_naming(plan, edit, dentry_name(saved.entry));
}

static int plan_names(struct plan *plan, struct inode *saved_top)
{
    AUTO(subtree_end) struct subtree subtree = {0};
    int rc = subtree_enter(&subtree, &saved_top->node, companion_of(0));
    size_t previous = 0;
    void *parent;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&subtree, &parent));) {
        const struct position saved = {inode_of(dentry_node(entry)), entry, (uintptr_t)parent};
        struct edit edit = {.dir = saved.parent};
        edit.entry = dcache_find(&plan->fs->tree, &plan_pair(plan, edit.dir)->target->node,
                                 dentry_name(entry));
        edit.old = edit.entry ? inode_of(dentry_node(edit.entry)) : NULL;
        size_t index;
        if (!inode_is_dir(saved.inode)) {
            rc = plan_file(plan, saved, edit);
        } else if (!(rc = plan_subdirectory(plan, saved, edit, &index))) {
            previous = plan_pair(plan, previous)->next_saved = index;
            rc = subtree_enter(&subtree, &saved.inode->node, companion_of(index));
        }
    }
    return rc ? rc : revise_kept_names(plan);
}

static int plan_removals(struct plan *plan, size_t index)
{
    const struct pair *const pair = plan_pair(plan, index);
    if (!pair->live.inode || (pair->target && !pair->differs))
        return 0;

    const struct inode *const saved = pair->saved.inode;
    int rc = 0;
    struct dentry *entry;
    for (uint32_t row = 0; !rc && (entry = dcache_each(&pair->live.inode->node, &row));)
        if (!saved || !dcache_find(&plan->fs->tree, &saved->node, dentry_name(entry)))
            rc = add_edit(plan, (struct edit){index, entry, .old = inode_of(dentry_node(entry))});
    return rc;
}

int plan_make(struct plan *plan, struct inode *top, struct inode *saved)
{
    int rc = survey(plan, top);
    if (rc)
        return rc;
    plan_pair(plan, 0)->saved.inode = saved;
    rc = keep_directory(plan, plan_pair(plan, 0));
    if (!rc && saved)
        rc = plan_names(plan, saved);
    for (size_t i = 0; i < plan->pairs.count && !rc; i++)
        rc = plan_removals(plan, i);
    return rc;
}

static const struct position *position_of(const struct plan *plan, size_t index, bool live)
{
    return live ? &plan_pair(plan, index)->live : &plan_pair(plan, index)->saved;
}

int plan_path(const struct plan *plan, size_t index, bool live, struct array *path)
{
    size_t length = 1;
    for (size_t i = index; i; i = position_of(plan, i, live)->parent)
        length += 1U + position_of(plan, i, live)->entry->length;
    char *const start = array_grow(path, 1, length + 1);
    if (!start)
        return -ENOMEM;

    char *end = start + length;
    for (size_t i = index; i; i = position_of(plan, i, live)->parent) {
        const struct name name = dentry_name(position_of(plan, i, live)->entry);
        end = memcpy(end - name.length, name.bytes, name.length);
        *--end = '/';
    }
    *start = '.';
    path->count--;
    return 0;
}

size_t plan_bytes(const struct plan *plan)
{
    return plan->pairs.count * sizeof(struct pair) + plan->edits.count * sizeof(struct edit) +
           plan->kept_names.count * sizeof(struct kept_name) + map_bytes(&plan->indexes) +
           map_bytes(&plan->lineages) + map_bytes(&plan->linked);
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->edits.count; i++) {
        const struct edit *const edit = plan_edit(plan, i);
        struct inode *const spare = plan->applied ? edit->old : edit->next;
        if (spare)
            inode_put(plan->fs, spare);
        if (!plan->applied && !edit->old)
            dcache_entry_discard(&plan->fs->tree, edit->entry);
        deferred_poll(&plan->fs->tree.deferred);
    }
    for (size_t i = 0; i < plan->pairs.count; i++) {
        const struct pair *const pair = plan_pair(plan, i);
        if (pair->model)
            inode_put(plan->fs, pair->model);
        if (pair->target && !pair->live.inode)
            inode_put(plan->fs, pair->target);
    }
    array_free(&plan->edits);
    array_free(&plan->pairs);
    array_free(&plan->kept_names);
    map_free(&plan->indexes);
    map_free(&plan->lineages);
    map_free(&plan->linked);
}
