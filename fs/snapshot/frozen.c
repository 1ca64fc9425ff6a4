#include "fs/snapshot/frozen.h"

#include "fs/core/freeze.h"
#include "fs/snapshot/copy.h"

static int take(struct fs *fs, struct inode *top, enum copy_purpose purpose, struct actor *actor,
                struct inode **root, uint64_t *change_count)
{
    freeze_begin(fs, FREEZE_WRITES);
    *change_count = fs_change_count(fs);
    const int rc = copy_tree(fs, top, purpose, actor, root);
    freeze_end(fs);
    return rc;
}

int frozen_take(struct fs *fs, struct inode *top, struct actor *actor, struct inode **root,
                uint64_t *change_count)
{
    return take(fs, top, COPY_FROZEN, actor, root, change_count);
}

int frozen_salvage(struct fs *fs, struct inode *top, struct actor *actor, struct inode **root,
                   uint64_t *change_count)
{
    return take(fs, top, COPY_SALVAGED, actor, root, change_count);
}

void frozen_drop(struct fs *fs, struct inode *root)
{
    inode_discard_tree(fs, root);
}
