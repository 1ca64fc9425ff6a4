#include "fs/snapshot/actor.h"

#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "fs/core/inode_impl.h"
#include "fs/core/permission.h"

void actor_free(struct actor *actor)
{
    array_free(&actor->groups);
    map_free(&actor->covered);
    array_free(&actor->where);
}

bool actor_is_limited(const struct actor *actor)
{
    return actor && actor->limited;
}

unsigned actor_cover(const struct actor *actor, const struct inode *inode)
{
    return actor ? (unsigned)map_number(&actor->covered, inode->node.ino) : 0;
}

static bool is_in(void *context, uint32_t gid)
{
    const struct actor *const actor = context;
    const gid_t *const groups = actor->groups.items;
    for (size_t i = 0; i < actor->groups.count; i++)
        if (groups[i] == gid)
            return true;
    return false;
}

bool actor_may(const struct actor *actor, struct inode *inode, unsigned wanted)
{
    return !actor_is_limited(actor) ||
           permission_allows(inode, &(struct acl_stranger){actor->uid, is_in, (void *)actor},
                             wanted);
}

bool actor_owns(const struct actor *actor, const struct inode *inode)
{
    return !actor_is_limited(actor) || inode_attr(inode).uid == actor->uid;
}

int actor_check_read(const struct actor *actor, struct inode *inode)
{
    const unsigned cover = actor_cover(actor, inode);
    if (!cover && !actor_is_limited(actor))
        return 0;

    const struct node_attr attr = inode_attr(inode);
    const bool empty = attr.size == (S_ISDIR(attr.mode) ? 2 * DIRECTORY_ENTRY_SIZE : 0);
    if (cover & COVER_HIDDEN && !empty)
        return -EBUSY;
    if (!S_ISDIR(attr.mode) && !S_ISREG(attr.mode))
        return 0;
    return actor_may(actor, inode, S_ISDIR(attr.mode) && !empty ? R_OK | X_OK : R_OK) ? 0 : -EACCES;
}

bool actor_xattr_is_privileged(const char *name)
{
    return !text_begins(name, "user.") && strcmp(name, XATTR_ACL_ACCESS) != 0 &&
           strcmp(name, XATTR_ACL_DEFAULT) != 0;
}

void actor_adopt(const struct actor *actor, struct fs *fs, struct inode *copy)
{
    if (!actor_is_limited(actor))
        return;

    for (struct xattr **place = &copy->xattrs; *place;) {
        if (actor_xattr_is_privileged((*place)->name)) {
            xattrs_unlink(fs, place);
            inode_renew(fs, copy);
        } else {
            place = &(*place)->next;
        }
    }

    struct node_attr attr = inode_attr(copy);
    const bool keeps_group = is_in((void *)actor, attr.gid);
    if (attr.uid == actor->uid && keeps_group)
        return;
    attr.uid = actor->uid;
    attr.gid = keeps_group ? attr.gid : actor->gid;
    attr.mode &= ~(uint32_t)(S_ISUID | S_ISGID);
    node_attr_write(&copy->node, &attr);
    inode_renew(fs, copy);
}
