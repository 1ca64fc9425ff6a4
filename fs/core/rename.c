#include <errno.h>
#include <stdio.h>

#include "fs/core/directory.h"
#include "fs/core/names.h"
#include "fs/core/observer.h"

/* Both names, looked up under both directories' locks. */
struct move {
    const struct renaming *how;
    struct dentry *from, *to;
    struct inode *moved, *other; /* other is what the new name had, or NULL */

    /* If one directory is above the other: its child on the way down, which must stay put. */
    const struct node *trap;
};

static void lock_directories(struct fs *fs, struct move *move)
{
    struct inode *first = move->how->from_dir;
    struct inode *second = move->how->to_dir;
    if (first != second) {
        rwlock_lock(&fs->tree.rename);
        move->trap = dcache_child_towards(&first->node, &second->node);
        if (!move->trap && (move->trap = dcache_child_towards(&second->node, &first->node))) {
            first = move->how->to_dir;
            second = move->how->from_dir;
        }
    }
    rwlock_lock(&first->node.lock);
    if (first != second)
        rwlock_lock(&second->node.lock);
}

static void unlock_directories(struct fs *fs, const struct renaming *how)
{
    rwlock_unlock(&how->from_dir->node.lock);
    if (how->from_dir != how->to_dir) {
        rwlock_unlock(&how->to_dir->node.lock);
        rwlock_unlock(&fs->tree.rename);
    }
}

/* The checks come in the kernel's order, so that the same error wins. */
static int find_names(struct fs *fs, struct move *move)
{
    const struct renaming *const how = move->how;
    const bool exchange = how->flags & RENAME_EXCHANGE;

    move->from = dcache_find(&fs->tree, &how->from_dir->node, how->from);
    move->to = dcache_find(&fs->tree, &how->to_dir->node, how->to);
    if (!move->from || how->to_dir->orphan || (exchange && !move->to))
        return -ENOENT;
    if (directory_is_news(fs, move->from) || directory_is_news(fs, move->to))
        return -ESTALE;
    if (move->to && how->flags & RENAME_NOREPLACE)
        return -EEXIST;

    move->moved = inode_of(dentry_node(move->from));
    move->other = move->to ? inode_of(dentry_node(move->to)) : NULL;
    if (&move->moved->node == move->trap)
        return -EINVAL;
    if (move->other && &move->other->node == move->trap)
        return exchange ? -EINVAL : -ENOTEMPTY;
    if (move->other && !exchange && inode_is_dir(move->moved) != inode_is_dir(move->other))
        return inode_is_dir(move->other) ? -EISDIR : -ENOTDIR;
    return 0;
}

static int make_whiteout(struct fs *fs, const struct renaming *how, struct inode **out)
{
    struct node_attr attr = inode_attr(how->from_dir);
    const struct creation what = {.mode = S_IFCHR, .uid = how->uid, .gid = how->gid};
    return directory_make_inode(fs, how->from_dir, &attr, &what, out);
}

static void touch(struct fs *fs, struct inode *inode)
{
    struct node_attr attr;
    inode_lock(inode, &attr);
    inode_commit(fs, inode, &attr, 0);
    inode_unlock(inode);
}

static void touch_directory(struct fs *fs, struct inode *dir, int subdirectories)
{
    struct node_attr attr = inode_attr(dir);
    attr.nlink += (uint32_t)subdirectories;
    dcache_tidy(&fs->tree, &dir->node);
    inode_commit(fs, dir, &attr, STAMP_MTIME);
}

/* Context: the lock of the inode that is replaced, if any. Changes nothing when it fails. */
static int switch_names(struct fs *fs, const struct move *move, struct inode *replaced)
{
    const struct renaming *const how = move->how;
    if (replaced && inode_is_dir(replaced) && dcache_count(&replaced->node))
        return -ENOTEMPTY;

    struct dentry *const to =
        move->to ? move->to : dcache_prepare(&fs->tree, &how->to_dir->node, how->to);
    if (!to)
        return -ENOMEM;

    struct inode *behind = how->flags & RENAME_EXCHANGE ? move->other : NULL;
    const int rc = how->flags & RENAME_WHITEOUT ? make_whiteout(fs, how, &behind) : 0;
    if (rc) {
        dcache_entry_discard(&fs->tree, move->to ? NULL : to);
        return rc;
    }
    dcache_move(&fs->tree, &(struct dcache_move){&how->from_dir->node, &how->to_dir->node,
                                                 move->from, to, behind ? &behind->node : NULL});
    if (replaced)
        directory_drop_link(fs, replaced);
    return 0;
}

/* Sets *replaced to a reference that the caller drops once the locks are gone. */
static int apply(struct fs *fs, const struct move *move, struct inode **replaced)
{
    const struct renaming *const how = move->how;
    const bool exchange = how->flags & RENAME_EXCHANGE;
    struct inode *const victim = exchange ? NULL : move->other;

    if (victim)
        rwlock_lock(&victim->node.lock);
    const int rc = switch_names(fs, move, victim);
    if (victim)
        rwlock_unlock(&victim->node.lock);
    if (rc)
        return rc;

    touch(fs, move->moved);
    if (exchange)
        touch(fs, move->other);

    const int moved_dirs = inode_is_dir(move->moved);
    const int other_dirs = move->other && inode_is_dir(move->other);
    const int from_gains = (exchange ? other_dirs : 0) - moved_dirs;
    const int to_gains = moved_dirs - other_dirs;
    if (how->from_dir == how->to_dir) {
        touch_directory(fs, how->to_dir, from_gains + to_gains);
    } else {
        touch_directory(fs, how->from_dir, from_gains);
        touch_directory(fs, how->to_dir, to_gains);
    }
    *replaced = victim;
    return 0;
}

int names_rename(struct fs *fs, const struct renaming *how)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_RENAME, .renaming = how});

    const unsigned others = RENAME_NOREPLACE | RENAME_WHITEOUT;
    if (how->flags != RENAME_EXCHANGE && how->flags & ~others)
        return -EINVAL;
    int rc = directory_check_name(how->from_dir, how->from);
    if (rc || (rc = directory_check_name(how->to_dir, how->to)))
        return rc;

    struct move move = {.how = how};
    struct inode *replaced = NULL;
    lock_directories(fs, &move);
    rc = find_names(fs, &move);
    if (!rc && move.moved != move.other)
        rc = apply(fs, &move, &replaced);
    unlock_directories(fs, how);

    if (replaced)
        inode_put(fs, replaced);
    return rc;
}
