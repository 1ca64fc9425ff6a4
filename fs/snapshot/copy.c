#include "fs/snapshot/copy.h"

#include <errno.h>

#include "fs/core/export.h"
#include "fs/core/file.h"
#include "fs/core/freeze.h"
#include "walk/subtree.h"

static uint64_t overdraft_for(enum copy_purpose purpose)
{
    return purpose == COPY_CLONE || purpose == COPY_SNAPSHOT ? 0 : COUNTER_FORCE;
}

int copy_inode(struct fs *fs, struct inode *from, enum copy_purpose purpose, struct inode **out)
{
    const uint64_t overdraft = overdraft_for(purpose);
    const bool same_number = purpose != COPY_CLONE && purpose != COPY_RESTORED;
    struct node_attr attr;
    inode_lock(from, &attr);
    const uint64_t generation = from->generation;
    inode_unlock(from);
    if (!inode_is_dir(from))
        attr.nlink = 1;
    if (purpose == COPY_CLONE)
        attr_stamp(fs, &attr, STAMP_CTIME);

    struct inode *copy;
    int rc = inode_new(fs, &attr, same_number ? from->node.ino : 0, inode_target(from), overdraft,
                       &copy);
    if (rc)
        return rc;
    if (purpose == COPY_FROZEN) {
        copy->flags |= INODE_UNCHARGED;
        counter_release(&fs->inodes, 1);
    }
    if ((rc = xattrs_copy(fs, from->xattrs, overdraft, &copy->xattrs)) ||
        (rc = data_share(&fs->store, &from->data, &copy->data, overdraft))) {
        inode_put(fs, copy);
        return rc;
    }
    if (purpose == COPY_SNAPSHOT)
        inode_enter_snapshot(fs, copy);
    if (purpose != COPY_CLONE) {
        copy->lineage = from->lineage;
        copy->generation = generation;
        copy->born = from->born;
        inode_set_user_flags(copy, from->flags);
    }
    /* A directory keeps the size that it will have once it is filled. */
    if (inode_is_dir(copy))
        node_attr_write(&copy->node, &attr);
    else
        inode_publish(copy, &attr);
    *out = copy;
    return 0;
}

int copy_add_name(struct fs *fs, struct inode *copy, enum copy_purpose purpose)
{
    if (purpose != COPY_FROZEN && !counter_charge(&fs->inodes, 1, overdraft_for(purpose)))
        return -ENOSPC;
    struct node_attr attr;
    inode_lock(copy, &attr);
    attr.nlink++;
    node_attr_write(&copy->node, &attr);
    inode_unlock(copy);
    return 0;
}

int copy_once(struct fs *fs, struct map *copies, struct inode *from, enum copy_purpose purpose,
              struct inode **out)
{
    if (inode_is_dir(from) || inode_attr(from).nlink < 2)
        return copy_inode(fs, from, purpose, out);
    struct map_slot *const slot = map_at(copies, (uintptr_t)from);
    if (!slot)
        return -ENOMEM;
    if (!slot->pointer) {
        const int rc = copy_inode(fs, from, purpose, out);
        slot->pointer = rc ? NULL : *out;
        return rc;
    }

    const int rc = copy_add_name(fs, slot->pointer, purpose);
    if (!rc)
        inode_get(*out = slot->pointer);
    return rc;
}

struct copying {
    struct fs *fs;
    enum copy_purpose purpose;
    bool salvaging;
    struct actor *actor;
    struct subtree subtree;
    struct map linked; /* for copy_once() */
};

static int copy_as_actor(struct copying *copying, struct inode *from, struct inode **out)
{
    const bool forbidden_device = actor_is_limited(copying->actor) &&
                                  (S_ISCHR(inode_mode(from)) || S_ISBLK(inode_mode(from)));
    int rc = forbidden_device ? -EPERM : actor_check_read(copying->actor, from);
    if (!rc && !copying->salvaging && file_is_damaged(from))
        rc = -EDAMAGED;
    if (rc && copying->actor)
        (void)subtree_path(&copying->subtree, &copying->actor->where);
    if (!rc && !(rc = copy_once(copying->fs, &copying->linked, from, copying->purpose, out)) &&
        copying->purpose == COPY_CLONE)
        actor_adopt(copying->actor, copying->fs, *out);
    return rc;
}

static int enter(struct copying *copying, struct node *from, struct node *to)
{
    const int rc = dcache_reserve(&copying->fs->tree, to, dcache_count(from));
    return rc ? rc : subtree_enter(&copying->subtree, from, to);
}

static int copy_entry(struct copying *copying, const struct dentry *from, struct node *dir)
{
    struct tree *const tree = &copying->fs->tree;
    struct dentry *const entry = dcache_entry_new(tree, dentry_name(from));
    struct inode *copy;
    freeze_inode(copying->fs, inode_of(dentry_node(from)));
    const int rc = entry ? copy_as_actor(copying, inode_of(dentry_node(from)), &copy) : -ENOMEM;
    if (rc) {
        dcache_entry_discard(tree, entry);
        return rc;
    }
    dcache_insert(dir, entry, &copy->node);
    return inode_is_dir(copy) ? enter(copying, dentry_node(from), &copy->node) : 0;
}

static int copy_entries(struct copying *copying, struct inode *top, struct inode *copy)
{
    copy->node.parent = &copy->node;
    int rc = enter(copying, &top->node, &copy->node);
    void *dir;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&copying->subtree, &dir));)
        rc = copy_entry(copying, entry, dir);
    return rc;
}

int copy_tree(struct fs *fs, struct inode *top, enum copy_purpose purpose, struct actor *actor,
              struct inode **out)
{
    const bool salvaging = purpose == COPY_SALVAGED;
    struct copying copying = {.fs = fs,
                              .purpose = salvaging ? COPY_FROZEN : purpose,
                              .salvaging = salvaging,
                              .actor = actor};
    freeze_inode(fs, top);
    int rc = inode_is_removed(top) ? -ENOENT : copy_as_actor(&copying, top, out);
    if (!rc && inode_is_dir(top) && (rc = copy_entries(&copying, top, *out)))
        inode_discard_tree(fs, *out);
    subtree_end(&copying.subtree);
    map_free(&copying.linked);
    if (rc == -ENOSPC)
        fs_note_refusal(fs);
    return rc;
}
