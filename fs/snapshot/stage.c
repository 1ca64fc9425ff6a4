#include "fs/snapshot/stage.h"

#include <errno.h>
#include <stdio.h>

#include "fs/core/directory.h"
#include "fs/core/names.h"
#include "fs/snapshot/copy.h"

static int make_directory(struct fs *fs, uid_t uid, gid_t gid, uint64_t overdraft,
                          struct inode **out)
{
    struct node_attr attr = {.mode = S_IFDIR | 0755, .nlink = 2, .uid = uid, .gid = gid};
    attr_stamp(fs, &attr, STAMP_ATIME | STAMP_MTIME | STAMP_CTIME);
    const int rc = inode_new(fs, &attr, 0, NULL, overdraft, out);
    if (!rc)
        (*out)->node.parent = &(*out)->node;
    return rc;
}

/* Takes over inode, a private tree's top, and gives it that name in a new stage. */
static int wrap(struct fs *fs, struct inode *inode, struct name name, struct inode **stage)
{
    int rc = make_directory(fs, 0, 0, COUNTER_FORCE, stage);
    if (!rc) {
        (*stage)->flags |= INODE_UNCHARGED;
        counter_release(&fs->inodes, 1);
        struct node_attr attr;
        struct dentry *entry;
        if ((rc = directory_begin_add(fs, *stage, name, &attr, &entry)))
            inode_put(fs, *stage);
        else
            directory_end_add(fs, *stage, &attr, entry, inode);
    }
    if (rc)
        inode_discard_tree(fs, inode);
    return rc;
}

int stage_directory(struct fs *fs, struct name name, uid_t uid, gid_t gid, struct inode **dir,
                    struct inode **stage)
{
    const int rc = make_directory(fs, uid, gid, 0, dir);
    return rc ? rc : wrap(fs, *dir, name, stage);
}

int stage_clone(struct fs *fs, struct inode *source, struct name name, struct actor *actor,
                struct inode **stage)
{
    if (!name.length)
        return inode_is_dir(source) ? copy_tree(fs, source, COPY_CLONE, actor, stage) : -ENOTDIR;
    struct inode *copy;
    const int rc = copy_tree(fs, source, COPY_CLONE, actor, &copy);
    return rc ? rc : wrap(fs, copy, name, stage);
}

int stage_graft(struct fs *fs, struct inode *stage, struct inode *dir, struct name name)
{
    return names_rename(
        fs, &(struct renaming){stage, dir, name, name, RENAME_NOREPLACE, .from_outside = true});
}

/* A file that remains in the stage may have a hard link that is already in the tree. */
void stage_free(struct fs *fs, struct inode *stage)
{
    inode_dismantle(fs, stage, directory_drop_link);
}
