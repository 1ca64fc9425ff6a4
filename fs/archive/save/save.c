#include "fs/archive/save/save.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/map.h"
#include "fs/archive/save/fit.h"
#include "fs/archive/save/pax.h"
#include "fs/core/file.h"
#include "fs/core/inode_node.h"
#include "fs/core/xattr.h"
#include "fs/snapshot/frozen.h"
#include "walk/subtree.h"

enum {
    NUMBER_BYTES = 24,
};

struct saving {
    struct fs *fs;
    struct progress_meter progress;
    struct pax pax;
    struct array path;
    struct subtree subtree;
    struct map first_names; /* by inode number: the saved path of each file with hard links */
    char chunk[ARCHIVE_CHUNK], xattr_names[XATTR_LIST_MAX];
};

struct extent {
    uint64_t start, end;
};

/* Moves *extent on to the next data. A file that ends in a hole ends with an empty extent. */
static bool next_extent(struct inode *inode, uint64_t size, struct extent *extent)
{
    if (extent->end >= size)
        return false;
    const int64_t start = file_seek(inode, extent->end, SEEK_DATA);
    const int64_t end = start < 0 ? start : file_seek(inode, (uint64_t)start, SEEK_HOLE);
    extent->start = start < 0 ? size : (uint64_t)start;
    extent->end = end < 0 ? size : MIN((uint64_t)end, size);
    return true;
}

static size_t format_number(char line[static NUMBER_BYTES], uint64_t number)
{
    return (size_t)snprintf(line, NUMBER_BYTES, "%" PRIu64 "\n", number);
}

static void write_number(struct saving *self, uint64_t number)
{
    char line[NUMBER_BYTES];
    (void)output_write(&self->pax.output, line, format_number(line, number));
}

static int write_extent(struct saving *self, struct inode *inode, struct extent extent)
{
    while (extent.start < extent.end) {
        const ssize_t length =
            file_read(self->fs, inode, self->chunk, MIN(extent.end - extent.start, ARCHIVE_CHUNK),
                      extent.start);
        if (length <= 0)
            return length ? (int)length : -EIO;
        int rc = output_write(&self->pax.output, self->chunk, (size_t)length);
        if (!rc)
            rc = progress_step(&self->progress, (uint64_t)length);
        if (rc)
            return rc;
        extent.start += (uint64_t)length;
    }
    return 0;
}

static int save_file(struct saving *self, struct inode *inode, struct pax_member *member)
{
    const uint64_t size = (uint64_t)member->attributes->st_size;
    char line[NUMBER_BYTES];
    uint64_t extents = 0, map_length = 0;
    for (struct extent extent = {0}; next_extent(inode, size, &extent); extents++) {
        member->stored += extent.end - extent.start;
        map_length += format_number(line, extent.start);
        map_length += format_number(line, extent.end - extent.start);
    }
    member->sparse = member->stored < size;
    if (member->sparse)
        member->stored += roundup(map_length + format_number(line, extents), PAX_BLOCK);

    int rc = pax_write_header(&self->pax, member);
    if (!rc && member->sparse) {
        write_number(self, extents);
        for (struct extent extent = {0}; next_extent(inode, size, &extent);) {
            write_number(self, extent.start);
            write_number(self, extent.end - extent.start);
        }
        rc = output_pad(&self->pax.output, PAX_BLOCK);
    }
    for (struct extent extent = {0}; !rc && next_extent(inode, size, &extent);)
        rc = write_extent(self, inode, extent);
    return rc ? rc : output_pad(&self->pax.output, PAX_BLOCK);
}

static int add_xattrs(struct saving *self, struct inode *inode)
{
    char *const names = self->xattr_names;
    const ssize_t length = xattr_list(inode, true, names, sizeof self->xattr_names);
    ssize_t size = length;
    for (ssize_t at = 0; at < length && size >= 0; at += (ssize_t)strlen(names + at) + 1) {
        size = xattr_get(inode, names + at, self->chunk, XATTR_SIZE_MAX);
        if (size >= 0)
            pax_add_xattr(&self->pax, names + at, self->chunk, (size_t)size);
    }
    return size < 0 ? (int)size : 0;
}

/* Makes member a hard link if its file is in the archive already. */
static int find_first_name(struct saving *self, struct pax_member *member)
{
    struct map_slot *const slot = map_at(&self->first_names, member->attributes->st_ino);
    if (!slot || !slot->pointer)
        return slot && (slot->pointer = strdup(member->path)) ? 0 : -ENOMEM;
    member->hard_link = true;
    member->link = slot->pointer;
    return 0;
}

/* A directory's companion in the subtree is the length of its path. */
static int save_member(struct saving *self, struct inode *inode)
{
    struct stat attributes;
    inode_stat(inode, &attributes);
    const mode_t mode = attributes.st_mode;
    if (S_ISSOCK(mode))
        return 0; /* tar has no type for it */
    if (S_ISDIR(mode))
        array_append_text(&self->path, "/");
    if (self->path.failed)
        return -ENOMEM;

    struct pax_member member = {
        .path = self->path.bytes, .attributes = &attributes, .link = inode_target(inode)};
    int rc = !S_ISDIR(mode) && attributes.st_nlink > 1 ? find_first_name(self, &member) : 0;
    if (!rc && !member.hard_link)
        rc = add_xattrs(self, inode);
    if (rc)
        return rc;
    if (S_ISREG(mode) && !member.hard_link)
        return save_file(self, inode, &member);
    rc = pax_write_header(&self->pax, &member);
    return !rc && S_ISDIR(mode)
               ? subtree_enter(&self->subtree, inode_node(inode), (void *)self->path.count)
               : rc;
}

static int save_tree(struct saving *self, struct inode *root)
{
    array_append_text(&self->path, ".");
    int rc = save_member(self, root);
    void *length;
    for (const struct dentry *entry; !rc && (entry = subtree_next(&self->subtree, &length));) {
        array_cut(&self->path, (size_t)length);
        array_append(&self->path, entry->name, entry->length);
        if (!(rc = save_member(self, inode_of(dentry_node(entry)))))
            rc = progress_step(&self->progress, 0);
    }
    subtree_end(&self->subtree);
    if (rc)
        return rc;
    array_cut(&self->path, 0);
    return pax_write_end(&self->pax);
}

/* A closed pipe or a file size limit must fail the save, not end the process. */
static int save_without_signals(struct saving *self, struct inode *root)
{
    sigset_t quiet, previous;
    (void)sigemptyset(&quiet);
    (void)sigaddset(&quiet, SIGPIPE);
    (void)sigaddset(&quiet, SIGXFSZ);
    (void)pthread_sigmask(SIG_BLOCK, &quiet, &previous);
    const int rc = save_tree(self, root);
    if (rc == -EPIPE || rc == -EFBIG)
        (void)sigtimedwait(&quiet, NULL, &(struct timespec){0});
    (void)pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return rc;
}

int save_stream(struct save *save, struct error *error)
{
    struct fs *const fs = save->fs;
    struct saving *const self = calloc(1, sizeof *self);
    if (!self)
        return error_system(error, -ENOMEM, "cannot write the archive");
    struct fs_usage usage;
    fs_usage(fs, &usage);
    self->fs = fs;
    self->progress = (struct progress_meter){.meter = save->meter, .total = usage.used};
    self->pax.output.fd = save->fd;
    self->pax.output.sink = save->sink;
    self->pax.output.progress = &self->progress;

    struct inode *root;
    struct actor owner = {0}; /* stands in for a missing actor, to learn which file lost data */
    struct actor *const actor = save->actor ? save->actor : &owner;
    int rc = save->compression == COMPRESSION_NONE
                 ? 0
                 : codec_new(save->compression, true, &self->pax.output.codec);
    if (!rc)
        rc = frozen_take(fs, save->top, actor, save->unchecked, &root, &save->change_count);
    int unfit = 0;
    if (!rc) {
        if (!save->unchecked)
            unfit = fit_check(fs, root, save->size ? save->size : usage.size, error);
        if (!unfit)
            rc = save_without_signals(self, root);
        frozen_drop(fs, root);
    }
    if (rc == -EDAMAGED && actor->where.count)
        (void)error_set(error, rc, FILE_DAMAGED_TEXT " (at %s)",
                        error_quote(actor->where.bytes).text);
    else if (rc && self->path.count)
        (void)error_system(error, rc, "cannot write the archive (at %s)",
                           error_quote(self->path.bytes).text);
    else if (rc)
        (void)error_system(error, rc, "cannot write the archive");

    for (char *name; (name = map_drain(&self->first_names));)
        free(name);
    actor_free(&owner);
    array_free(&self->path);
    pax_free(&self->pax);
    free(self);
    return unfit ? unfit : rc;
}
