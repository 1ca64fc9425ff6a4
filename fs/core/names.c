#include "fs/core/names.h"

#include <errno.h>

#include "base/rcu.h"
#include "fs/core/directory.h"
#include "fs/core/observer.h"

/* Returns -EAGAIN if it meets a change, which it cannot under dir's lock. */
static int try_lookup(struct fs *fs, struct inode *dir, struct name name, struct inode **out)
{
    uint32_t seq = 0;
    rcu_section_begin();
    struct dentry *const entry = dcache_find_rcu(&fs->tree, &dir->node, name, &seq);
    struct node *const node = entry ? dentry_node(entry) : NULL;
    const bool pinned = entry && dentry_unchanged(entry, seq) && node_try_get(node);
    /* A lookup makes the entry known: see directory_is_news(). */
    if (pinned && atomic_load_explicit(&entry->mark, memory_order_relaxed))
        atomic_store(&entry->mark, false);
    rcu_section_end();
    if (!pinned)
        return entry ? -EAGAIN : -ENOENT;
    *out = inode_of(node);
    return 0;
}

int names_lookup(struct fs *fs, struct inode *dir, struct name name, struct inode **out)
{
    int rc = directory_check_name(dir, name);
    if (!rc && (rc = try_lookup(fs, dir, name, out)) == -EAGAIN) {
        rwlock_lock(&dir->node.lock);
        rc = try_lookup(fs, dir, name, out);
        rwlock_unlock(&dir->node.lock);
    }
    return rc;
}

int names_parent(struct inode *dir, struct inode **out)
{
    if (!inode_is_dir(dir))
        return -ENOTDIR;
    rcu_section_begin();
    struct node *const parent = atomic_load(&dir->node.parent);
    const bool found = parent && node_try_get(parent);
    rcu_section_end();
    if (found)
        *out = inode_of(parent);
    return found ? 0 : -ENOENT;
}

int names_create(struct fs *fs, struct inode *dir, struct name name, const struct creation *what,
                 struct inode **out)
{
    if (observer_listens(fs))
        return observer_notify(
            fs, &(struct operation){OPERATION_CREATE, dir, name, .creation = what, .out = out});

    struct node_attr attr;
    struct dentry *entry;
    int rc = directory_begin_add(fs, dir, name, &attr, &entry);
    if (rc)
        return rc;

    rc = directory_make_inode(fs, dir, &attr, what, out);
    if (!rc)
        inode_get(*out);
    directory_end_add(fs, dir, &attr, entry, rc ? NULL : *out);
    return rc;
}

int names_tmpfile(struct fs *fs, struct inode *dir, const struct creation *what, struct inode **out)
{
    if (observer_listens(fs))
        return observer_notify(
            fs, &(struct operation){OPERATION_TMPFILE, dir, .creation = what, .out = out});

    if (!inode_is_dir(dir))
        return -ENOTDIR;

    struct node_attr attr;
    inode_lock(dir, &attr);
    const int rc = S_ISREG(what->mode) ? directory_make_inode(fs, dir, &attr, what, out) : -EINVAL;
    inode_unlock(dir);
    if (rc)
        return rc;

    inode_lock(*out, &attr);
    (*out)->flags |= INODE_LINKABLE;
    inode_orphan(fs, *out, &attr);
    inode_publish(*out, &attr);
    inode_unlock(*out);
    return 0;
}

static int add_link(struct fs *fs, struct inode *inode)
{
    RWLOCK_GUARD(&inode->node.lock);
    struct node_attr attr = inode_attr(inode);
    if (inode->flags & INODE_LINKABLE) {
        inode->flags ^= INODE_LINKABLE;
        inode->orphan = false;
        statistics_add(&fs->statistics, FS_ORPHANS_GONE, 1);
    } else if (!attr.nlink) {
        return -ENOENT;
    } else if (attr.nlink == INT32_MAX) {
        return -EMLINK;
    } else if (!counter_charge(&fs->inodes, 1, 0)) {
        return -ENOSPC;
    }
    attr.nlink++;
    inode_commit(fs, inode, &attr, 0);
    inode_get(inode);
    return 0;
}

int names_link(struct fs *fs, struct inode *dir, struct name name, struct inode *inode)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){OPERATION_LINK, dir, name, .inode = inode});

    struct node_attr attr;
    struct dentry *entry;
    int rc = directory_begin_add(fs, dir, name, &attr, &entry);
    if (rc)
        return rc;

    rc = inode_is_dir(inode) ? -EPERM : add_link(fs, inode);
    directory_end_add(fs, dir, &attr, entry, rc ? NULL : inode);
    return rc;
}

static int remove_name(struct fs *fs, struct inode *dir, struct name name, enum operation_kind kind)
{
    if (observer_listens(fs))
        return observer_notify(fs, &(struct operation){kind, dir, .name = name});
    const bool want_dir = kind == OPERATION_RMDIR;
    int rc = directory_check_name(dir, name);
    if (rc)
        return rc;

    struct node_attr attr;
    inode_lock(dir, &attr);
    struct dentry *const entry = dcache_find(&fs->tree, &dir->node, name);
    struct inode *const victim = entry ? inode_of(dentry_node(entry)) : NULL;
    if (!entry)
        rc = -ENOENT;
    else if (directory_is_news(fs, entry))
        rc = -ESTALE;
    else if (inode_is_dir(victim) != want_dir)
        rc = want_dir ? -ENOTDIR : -EISDIR;

    if (!rc) {
        rwlock_lock(&victim->node.lock);
        if (want_dir && dcache_count(&victim->node)) {
            rc = -ENOTEMPTY;
        } else {
            dcache_remove(&fs->tree, &dir->node, entry);
            directory_drop_link(fs, victim);
        }
        rwlock_unlock(&victim->node.lock);
    }
    if (!rc) {
        attr.nlink -= want_dir;
        dcache_tidy(&fs->tree, &dir->node);
        inode_commit(fs, dir, &attr, STAMP_MTIME);
    }
    inode_unlock(dir);
    if (!rc)
        inode_put(fs, victim);
    return rc;
}

int names_unlink(struct fs *fs, struct inode *dir, struct name name)
{
    return remove_name(fs, dir, name, OPERATION_UNLINK);
}

int names_rmdir(struct fs *fs, struct inode *dir, struct name name)
{
    return remove_name(fs, dir, name, OPERATION_RMDIR);
}

enum {
    AFTER_DOT = 1,
    AFTER_DOTDOT = 2,
};

static_assert(AFTER_DOTDOT < DCACHE_COOKIE_FIRST, "the dots' offsets are not cookies");

static bool list_dots(const struct inode *dir, uint64_t offset, names_visitor *visit, void *context)
{
    if (offset < AFTER_DOT &&
        !visit(context, &(struct listed){name_of("."), NULL, dir->node.ino, S_IFDIR, AFTER_DOT}))
        return false;
    if (offset >= AFTER_DOTDOT)
        return true;

    rcu_section_begin();
    const struct node *const parent = atomic_load(&dir->node.parent);
    const uint64_t ino = (parent ? parent : &dir->node)->ino;
    rcu_section_end();
    return visit(context, &(struct listed){name_of(".."), NULL, ino, S_IFDIR, AFTER_DOTDOT});
}

int names_list(struct inode *dir, uint64_t offset, names_visitor *visit, void *context)
{
    if (!inode_is_dir(dir))
        return -ENOTDIR;

    RWLOCK_GUARD(&dir->node.lock);
    struct dcache_cursor cursor = {.cookie = offset > AFTER_DOTDOT ? offset : 0};
    bool more = list_dots(dir, offset, visit, context);
    for (const struct dentry *entry; more && (entry = dcache_next(&dir->node, &cursor));) {
        struct node *const node = dentry_node(entry);
        more = visit(context,
                     &(struct listed){dentry_name(entry), inode_of(node), node->ino,
                                      inode_attr(inode_of(node)).mode & S_IFMT, cursor.cookie});
    }
    return 0;
}
