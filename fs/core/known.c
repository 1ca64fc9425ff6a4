#include "fs/core/known.h"

#include <errno.h>

#include "fs/core/inode_impl.h"

bool known_is_killed(const struct inode *inode)
{
    return inode->flags & INODE_KILLED;
}

static bool collect(void *context, struct multilist_item *item)
{
    struct array *const known = context;
    struct inode *const inode = inode_of_item(item);
    if (!atomic_load(&inode->lookups) || known_is_killed(inode) || inode->node.ino == FS_ROOT_INO)
        return false;

    if (array_push(known, &inode, sizeof(struct inode *)))
        return true;
    known->count -= !node_try_get(&inode->node);
    return false;
}

int known_collect(struct fs *fs, struct array *known)
{
    /* Only an inode that has been lent has a handle, and those are often few. */
    const bool failed = fs->handles.incomplete ? multilist_find(&fs->all, collect, known) != NULL
                                               : handles_visit(&fs->handles, collect, known);
    return failed ? -ENOMEM : 0;
}

void known_release(struct fs *fs, struct array *known)
{
    for (size_t i = 0; i < known->count; i++)
        inode_put(fs, known_at(known, i));
    array_free(known);
}

int known_visit_files(struct fs *fs, int (*visit)(void *context, struct inode *inode),
                      void *context)
{
    struct array known = {0};
    int rc = known_collect(fs, &known);
    for (size_t i = 0; i < known.count && !rc; i++)
        if (known_at(&known, i)->node.kind == NODE_OTHER)
            rc = visit(context, known_at(&known, i));
    known_release(fs, &known);
    return rc;
}
