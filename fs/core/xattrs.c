#include "fs/core/xattrs.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/stat.h>

#include "fs/core/acl.h"
#include "fs/core/super.h"

static size_t bytes_for(size_t name_size, size_t size)
{
    return offsetof(struct xattr, name) + name_size + size;
}

static size_t bytes_of(const struct xattr *xattr)
{
    return bytes_for(xattr->name_size, xattr->size);
}

/* Includes the allocator's overhead. */
static uint64_t space_for(size_t bytes)
{
    return bytes + 24;
}

static int xattr_new(struct fs *fs, const char *name, const void *value, size_t size,
                     uint64_t overdraft, struct xattr **out)
{
    const size_t name_size = strlen(name) + 1;
    const size_t bytes = bytes_for(name_size, size);
    if (!counter_charge(&fs->store.space, space_for(bytes), overdraft))
        return -ENOSPC;
    struct xattr *const xattr = pool_alloc(&fs->tree.pool, bytes);
    if (!xattr) {
        counter_release(&fs->store.space, space_for(bytes));
        return -ENOMEM;
    }
    xattr->next = NULL;
    xattr->size = (uint32_t)size;
    xattr->name_size = (uint16_t)name_size;
    memcpy(xattr->name, name, name_size);
    if (size)
        memcpy(xattr_value(xattr), value, size);
    *out = xattr;
    return 0;
}

void xattrs_unlink(struct fs *fs, struct xattr **place)
{
    struct xattr *const xattr = *place;
    *place = xattr->next;
    counter_release(&fs->store.space, space_for(bytes_of(xattr)));
    pool_free(&fs->tree.pool, xattr, bytes_of(xattr));
}

void xattrs_free(struct fs *fs, struct xattr *list)
{
    while (list)
        xattrs_unlink(fs, &list);
}

uint64_t xattrs_space(const struct xattr *list)
{
    uint64_t space = 0;
    for (; list; list = list->next)
        space += space_for(bytes_of(list));
    return space;
}

int xattrs_copy(struct fs *fs, const struct xattr *from, uint64_t overdraft, struct xattr **out)
{
    struct xattr *list = NULL;
    for (struct xattr **tail = &list; from; from = from->next, tail = &(*tail)->next) {
        const int rc = xattr_new(fs, from->name, xattr_value(from), from->size, overdraft, tail);
        if (rc) {
            xattrs_free(fs, list);
            return rc;
        }
    }
    *out = list;
    return 0;
}

struct xattr **xattrs_find(struct xattr *const *list, const char *name)
{
    while (*list && strcmp((*list)->name, name) != 0)
        list = &(*list)->next;
    return (struct xattr **)list;
}

int xattrs_inherit(struct fs *fs, struct xattr *parent, mode_t umask, uint32_t *mode,
                   struct xattr **out)
{
    const struct xattr *const acl = *xattrs_find(&parent, XATTR_ACL_DEFAULT);
    *out = NULL;
    *mode &= acl ? acl_mode(xattr_value(acl), acl->size) | ~(uint32_t)ACCESSPERMS
                 : ~(umask & ACCESSPERMS);
    if (!acl)
        return 0;

    int rc = 0;
    if (!acl_is_trivial(acl->size) &&
        !(rc = xattr_new(fs, XATTR_ACL_ACCESS, xattr_value(acl), acl->size, 0, out)))
        acl_set_mode(xattr_value(*out), acl->size, *mode);
    if (!rc && S_ISDIR(*mode))
        rc = xattr_new(fs, acl->name, xattr_value(acl), acl->size, 0, xattrs_find(out, acl->name));
    if (rc)
        xattrs_free(fs, *out);
    return rc;
}

void xattrs_chmod(struct xattr *list, mode_t mode)
{
    const struct xattr *const acl = *xattrs_find(&list, XATTR_ACL_ACCESS);
    if (acl)
        acl_set_mode(xattr_value(acl), acl->size, mode);
}

static size_t names_size(const struct xattr *list)
{
    size_t size = 0;
    for (; list; list = list->next)
        size += list->name_size;
    return size;
}

int xattrs_store(struct fs *fs, struct xattr **list, const char *name, const void *value,
                 size_t size)
{
    struct xattr **const place = xattrs_find(list, name);
    if (!*place && names_size(*list) + strlen(name) >= XATTR_LIST_MAX)
        return -ENOSPC;

    struct xattr *xattr;
    const int rc =
        xattr_new(fs, name, value, size, *place ? space_for(bytes_of(*place)) : 0, &xattr);
    if (rc)
        return rc;
    if (*place)
        xattrs_unlink(fs, place);
    xattr->next = *place;
    *place = xattr;
    return 0;
}
