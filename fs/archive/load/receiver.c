#include "fs/archive/load/receiver.h"

#include <errno.h>
#include <stdlib.h>

#include "base/thread.h"
#include "fs/archive/load/transfer.h"
#include "fs/core/names.h"

struct receiver {
    struct extractor *extractor;
    struct map inodes; /* the sender's number -> a reference */
    bool has_top;
    struct transfer_record record;
    char bytes[TRANSFER_BYTES_MAX + 2]; /* the record's, and two NULs */
};

static struct inode *inode_for(const struct receiver *self, uint64_t ino)
{
    return (struct inode *)(uintptr_t)map_number(&self->inodes, ino);
}

/* A file's bytes come before its name. */
static int receive_data(struct receiver *self, struct inode **file)
{
    struct extractor *const extractor = self->extractor;
    if (!*file) {
        const unsigned pass = fs_enter(extractor->fs);
        const int rc =
            names_tmpfile(extractor->fs, extractor->top, &(struct creation){.mode = S_IFREG}, file);
        fs_leave(extractor->fs, pass);
        if (rc)
            return rc;
    }
    return S_ISREG(inode_mode(*file)) && self->record.offset <= INT64_MAX
               ? extractor_write(extractor, *file, self->bytes, self->record.length,
                                 self->record.offset)
               : -EPROTO;
}

static bool is_taken(struct fs *fs, struct inode *dir, struct name name)
{
    struct inode *found;
    const bool taken = !names_lookup(fs, dir, name, &found);
    if (taken)
        inode_put(fs, found);
    return taken;
}

/* The sender's tree is final, so nothing replaces a name, and each number costs an inode. */
static int receive_entry(struct receiver *self, struct inode **inode)
{
    struct extractor *const extractor = self->extractor;
    const struct transfer_record *const record = &self->record;
    const struct name name = name_of(self->bytes);
    const struct member member = {
        .mode = record->mode,
        .uid = record->uid,
        .gid = record->gid,
        .size = record->size,
        .rdev = record->rdev,
        .target = name.bytes + name.length + 1,
        .atime = {record->atime.seconds, record->atime.nanoseconds},
        .mtime = {record->mtime.seconds, record->mtime.nanoseconds},
    };
    struct inode *const dir = inode_for(self, record->parent);
    if ((uint64_t)record->atime.nanoseconds >= NSEC_PER_SEC ||
        (uint64_t)record->mtime.nanoseconds >= NSEC_PER_SEC)
        return -EPROTO;

    int rc = 0;
    if (!name.length && !*inode && !self->has_top)
        inode_get(*inode = extractor->top);
    else if (!dir || !name_is_component(name) || is_taken(extractor->fs, dir, name))
        rc = -EPROTO;
    else if (*inode)
        rc = extractor_link(extractor, dir, name, *inode);
    else if (extractor_admits(extractor, member.mode))
        rc = extractor_create(extractor, dir, name, &member, inode);
    self->has_top = true;
    return rc || !*inode ? rc : extractor_settle(extractor, *inode, &member);
}

static int receive_xattr(struct receiver *self, struct inode *inode)
{
    const size_t name_size = strlen(self->bytes) + 1;
    if (name_size > self->record.length)
        return -EPROTO;
    return inode ? extractor_xattr(self->extractor, inode, self->bytes, self->bytes + name_size,
                                   self->record.length - name_size)
                 : 0;
}

static int receive(struct receiver *self)
{
    const uint32_t kind = self->record.kind;
    struct inode *inode = inode_for(self, self->record.ino);
    if (kind == TRANSFER_XATTR)
        return receive_xattr(self, inode);
    if (!self->record.ino || kind > TRANSFER_XATTR)
        return -EPROTO;

    const bool known = inode;
    const int rc = kind == TRANSFER_DATA ? receive_data(self, &inode) : receive_entry(self, &inode);
    if (known || !inode)
        return rc;
    struct map_slot *const slot = map_at(&self->inodes, self->record.ino);
    if (slot)
        slot->pointer = inode;
    else
        inode_put(self->extractor->fs, inode);
    return slot ? rc : -ENOMEM;
}

int receiver_run(struct extractor *extractor, receiver_reader *read, void *context)
{
    struct receiver *const self = calloc(1, sizeof *self);
    if (!self)
        return extractor_fail(extractor, -ENOMEM, NULL);
    self->extractor = extractor;

    int rc;
    struct transfer_record *const record = &self->record;
    while (!(rc = read(context, record, sizeof *record)) && record->kind != TRANSFER_END) {
        rc = record->length > TRANSFER_BYTES_MAX ? -EPROTO
                                                 : read(context, self->bytes, record->length);
        if (rc)
            break;
        memset(self->bytes + record->length, 0, 2);
        if ((rc = receive(self)))
            break;
    }
    if (rc)
        (void)extractor_fail(extractor, rc, NULL);
    for (struct inode *inode; (inode = map_drain(&self->inodes));)
        inode_put(extractor->fs, inode);
    free(self);
    return rc;
}
