#include "fs/snapshot/frozen.h"

#include "fs/core/freeze.h"
#include "fs/snapshot/copy.h"

int frozen_take(struct fs *fs, struct inode *top, struct actor *actor, bool salvage,
                struct inode **root, uint64_t *change_count)
{
    freeze_begin(fs, FREEZE_WRITES);
    *change_count = fs_change_count(fs);
    const int rc = copy_tree(fs, top, salvage ? COPY_SALVAGED : COPY_FROZEN, actor, root);
    freeze_end(fs);
    return rc;
}

void frozen_drop(struct fs *fs, struct inode *root)
{
    inode_discard_tree(fs, root);
}
