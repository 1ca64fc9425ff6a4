#include "fs/fuse/invalidation.h"

#include <errno.h>
#include <linux/fuse.h>
#include <sys/param.h>
#include <unistd.h>

#include "fs/core/export.h"

#define EXPIRE_ONLY 1

struct invalidation {
    struct inode *inode;
    bool settled;                  /* it need not be sent again */
    bool locked;                   /* the kernel has dropped the name */
    struct fuse_out_header header; /* the message starts here; a name follows the body */
    union {
        struct fuse_notify_inval_entry_out entry;
        struct fuse_notify_inval_inode_out inode;
    } body;
};

static size_t size_for(size_t message)
{
    return roundup(offsetof(struct invalidation, header) + message, alignof(struct invalidation));
}

static struct invalidation *add(struct array *invalidations, struct inode *inode, int code,
                                size_t body)
{
    const size_t message = sizeof(struct fuse_out_header) + body;
    struct invalidation *const added = array_grow(invalidations, 1, size_for(message));
    if (added) {
        inode_get(added->inode = inode);
        added->header = (struct fuse_out_header){(uint32_t)message, code, 0};
    }
    return added;
}

/* Older headers call the flags, which are the message's last field, padding. */
static int add_entry(struct array *invalidations, struct inode *dir, struct name name,
                     uint32_t flags)
{
    const size_t size = sizeof(struct fuse_notify_inval_entry_out);
    struct invalidation *const added =
        add(invalidations, dir, FUSE_NOTIFY_INVAL_ENTRY, size + name.length + 1);
    if (!added)
        return -ENOMEM;
    added->body.entry.namelen = (uint32_t)name.length;
    memcpy((char *)&added->body + size, name.bytes, name.length);
    memcpy((char *)&added->body + size - sizeof flags, &flags, sizeof flags);
    return 0;
}

int invalidation_add_name(struct array *invalidations, struct inode *dir, struct name name)
{
    return add_entry(invalidations, dir, name, 0);
}

int invalidation_add_expiry(struct array *invalidations, struct inode *dir, struct name name)
{
    return add_entry(invalidations, dir, name, EXPIRE_ONLY);
}

/* A length of 0 reaches to the end of the file, and a negative offset leaves the pages alone. */
static int add_pages(struct array *invalidations, struct inode *inode, int64_t offset,
                     int64_t length)
{
    struct invalidation *const added =
        add(invalidations, inode, FUSE_NOTIFY_INVAL_INODE, sizeof added->body.inode);
    if (added)
        added->body.inode = (struct fuse_notify_inval_inode_out){.off = offset, .len = length};
    return added ? 0 : -ENOMEM;
}

int invalidation_add_inode(struct array *invalidations, struct inode *inode, bool with_pages)
{
    return add_pages(invalidations, inode, with_pages ? 0 : -1, 0);
}

int invalidation_add_range(struct array *invalidations, struct inode *inode, uint64_t start,
                           uint64_t end)
{
    end = MIN(end, INT64_MAX);
    return start < end ? add_pages(invalidations, inode, (int64_t)start, (int64_t)(end - start))
                       : 0;
}

static struct invalidation *next(const struct array *invalidations, size_t *at)
{
    if (*at == invalidations->count)
        return NULL;
    struct invalidation *const found = (struct invalidation *)(invalidations->bytes + *at);
    *at += size_for(found->header.len);
    return found;
}

int invalidation_send(const struct session *session, int connection, struct array *invalidations)
{
    size_t at = 0;
    for (struct invalidation *each; (each = next(invalidations, &at));) {
        /* A reply that is on its way counts as knowing, so what comes after this is fresh. */
        if (each->settled || (each->settled = !export_knows(session->fs, each->inode)))
            continue;

        const bool of_name = each->header.error == FUSE_NOTIFY_INVAL_ENTRY;
        *(of_name ? &each->body.entry.parent : &each->body.inode.ino) =
            session_node_id(session, each->inode);
        if (write(connection, &each->header, each->header.len) >= 0)
            each->settled = each->locked = of_name;
        else if (errno != ENOENT && errno != ENOTDIR) /* the kernel does not have it, or not yet */
            return -errno;
    }
    return 0;
}

void invalidation_list_locked(const struct array *invalidations, struct map *directories)
{
    size_t at = 0;
    for (const struct invalidation *each; (each = next(invalidations, &at));) {
        struct map_slot *const slot =
            each->locked ? map_at(directories, (uintptr_t)each->inode) : NULL;
        if (slot)
            slot->number = 1;
    }
}

void invalidation_free(struct fs *fs, struct array *invalidations)
{
    size_t at = 0;
    for (const struct invalidation *each; (each = next(invalidations, &at));)
        inode_put(fs, each->inode);
    array_free(invalidations);
}
