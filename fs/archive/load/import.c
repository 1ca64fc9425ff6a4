#include "fs/archive/load/import.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/array.h"
#include "fs/core/inode.h"

/* A file of the host, and a reference to its copy. */
struct original {
    dev_t dev;
    ino_t ino;
    struct inode *copy;
};

struct level {
    struct level *parent;
    struct original dir;
    struct array names; /* each with its NUL */
    size_t next;        /* in names */
    size_t path_length;
};

struct importing {
    struct extractor *extractor;
    struct level *level;
    int fd; /* of level */
    struct array path;
    struct map linked; /* the originals with several names */
    char chunk[ARCHIVE_CHUNK], xattr_names[XATTR_LIST_MAX];
};

static bool is_original(const struct original *original, const struct stat *attributes)
{
    return original->dev == attributes->st_dev && original->ino == attributes->st_ino;
}

/*
 * The file's slot in linked, empty if it has no copy yet; or NULL. A device and an inode number do
 * not fit in one key, so a file whose key is taken tries the next.
 */
static struct map_slot *find_linked(struct importing *self, const struct stat *attributes)
{
    for (uint64_t key = attributes->st_ino + (attributes->st_dev << 40);; key++) {
        struct map_slot *const slot = map_at(&self->linked, key ? key : 1);
        if (!slot || !slot->pointer || is_original(slot->pointer, attributes))
            return slot;
    }
}

static int remember_link(struct map_slot *slot, struct original original)
{
    if (!(slot->pointer = malloc(sizeof original)))
        return -ENOMEM;
    *(struct original *)slot->pointer = original;
    inode_get(original.copy);
    return 0;
}

/* Copies [offset, end), or as much of it as is still there. */
static int copy_range(struct importing *self, int fd, struct inode *inode, off_t offset, off_t end)
{
    while (offset < end) {
        const ssize_t length =
            pread(fd, self->chunk, (size_t)MIN(end - offset, ARCHIVE_CHUNK), offset);
        if (length <= 0)
            return length ? -errno : 0;
        int rc =
            extractor_write(self->extractor, inode, self->chunk, (size_t)length, (uint64_t)offset);
        if (!rc)
            rc = progress_step(&self->extractor->progress, (uint64_t)length);
        if (rc)
            return rc;
        offset += length;
    }
    return 0;
}

static int copy_data(struct importing *self, int fd, struct inode *inode, off_t size)
{
    int rc = 0;
    for (off_t end = 0; end < size && !rc;) {
        off_t start = lseek(fd, end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            break;
        start = MAX(start, end); /* a filesystem that cannot tell has no holes */
        end = lseek(fd, start, SEEK_HOLE);
        if (end <= start || end > size)
            end = size;
        rc = end > start && (uint64_t)(end - start) > self->extractor->limits.size
                 ? -ENOSPC
                 : copy_range(self, fd, inode, start, end);
    }
    return rc;
}

/* fd is -1 for what cannot be opened; that is reached by name, through /proc if it is there. */
static int copy_xattrs(struct importing *self, int fd, const char *name, struct inode *inode)
{
    char path[NAME_MAX + 32] = "";
    if (fd < 0)
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d/%s", self->fd, name);

    char *const names = self->xattr_names;
    const ssize_t length =
        fd < 0 ? llistxattr(path, names, XATTR_LIST_MAX) : flistxattr(fd, names, XATTR_LIST_MAX);
    if (length < 0)
        return errno == ENOTSUP || errno == ENOENT ? 0 : -errno;

    int rc = 0;
    for (const char *next = names; next < names + length && !rc; next += strlen(next) + 1) {
        const ssize_t size = fd < 0 ? lgetxattr(path, next, self->chunk, XATTR_SIZE_MAX)
                                    : fgetxattr(fd, next, self->chunk, XATTR_SIZE_MAX);
        if (size >= 0)
            rc = extractor_xattr(self->extractor, inode, next, self->chunk, (size_t)size);
        else if (errno != ENODATA && errno != EOVERFLOW) /* gone, or of another namespace */
            rc = -errno;
    }
    return rc;
}

static struct member member_from(const struct stat *attributes)
{
    return (struct member){
        .mode = attributes->st_mode,
        .uid = attributes->st_uid,
        .gid = attributes->st_gid,
        .size = (uint64_t)attributes->st_size,
        .rdev = attributes->st_rdev,
        .atime = attributes->st_atim,
        .mtime = attributes->st_mtim,
    };
}

static int read_names(struct importing *self, int fd, struct array *names)
{
    for (;;) {
        const ssize_t length = getdents64(fd, self->chunk, ARCHIVE_CHUNK);
        if (length < 0)
            return -errno;
        if (!length)
            return names->failed ? -ENOMEM : 0;
        for (ssize_t offset = 0; offset < length;) {
            const char *const record = self->chunk + offset;
            const char *const name = record + offsetof(struct dirent64, d_name);
            if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
                array_append(names, name, strlen(name) + 1);
            unsigned short size;
            memcpy(&size, record + offsetof(struct dirent64, d_reclen), sizeof size);
            offset += size;
        }
    }
}

/* Makes the directory fd the current level, unless it is empty: that may not be searchable. */
static int enter(struct importing *self, int fd, struct original dir)
{
    struct level *const level = malloc(sizeof *level);
    if (!level)
        return -ENOMEM;
    *level = (struct level){.parent = self->level, .dir = dir, .path_length = self->path.count};

    int rc = read_names(self, fd, &level->names);
    if (!rc && level->names.count) {
        if (dup3(fd, self->fd, O_CLOEXEC) >= 0) {
            inode_get(dir.copy);
            self->level = level;
            return 0;
        }
        rc = -errno;
    }
    array_free(&level->names);
    free(level);
    return rc;
}

static void pop(struct importing *self)
{
    struct level *const level = self->level;
    self->level = level->parent;
    inode_put(self->extractor->fs, level->dir.copy);
    array_free(&level->names);
    free(level);
}

static int leave(struct importing *self)
{
    pop(self);
    if (!self->level)
        return 0;
    const int parent = openat(self->fd, "..", O_PATH | O_CLOEXEC);
    if (parent < 0)
        return -errno;
    (void)close(self->fd);
    self->fd = parent;

    struct stat found;
    if (fstat(parent, &found))
        return -errno;
    return is_original(&self->level->dir, &found) ? 0 : -ESTALE;
}

static int fill(struct importing *self, int fd, const char *name, const struct stat *attributes,
                struct inode *inode)
{
    const struct member member = member_from(attributes);
    const struct original original = {attributes->st_dev, attributes->st_ino, inode};
    int rc = S_ISREG(member.mode) ? copy_data(self, fd, inode, attributes->st_size) : 0;
    if (!rc)
        rc = extractor_settle(self->extractor, inode, &member);
    if (!rc)
        rc = copy_xattrs(self, fd, name, inode);
    return !rc && S_ISDIR(member.mode) ? enter(self, fd, original) : rc;
}

static int import_name(struct importing *self, const char *name)
{
    struct inode *const dir = self->level->dir.copy;
    struct stat attributes;
    if (fstatat(self->fd, name, &attributes, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!extractor_admits(self->extractor, attributes.st_mode))
        return 0;

    struct map_slot *linked = NULL;
    if (!S_ISDIR(attributes.st_mode) && attributes.st_nlink > 1) {
        if (!(linked = find_linked(self, &attributes)))
            return -ENOMEM;
        const struct original *const first = linked->pointer;
        if (first)
            return extractor_link(self->extractor, dir, name_of(name), first->copy);
    }

    struct member member = member_from(&attributes);
    int fd = -1;
    if (S_ISLNK(member.mode)) {
        const ssize_t length = readlinkat(self->fd, name, self->chunk, PATH_MAX);
        if (length < 0)
            return -errno;
        self->chunk[length] = '\0';
        member.target = self->chunk;
    } else if (S_ISREG(member.mode) || S_ISDIR(member.mode)) {
        fd = openat(self->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd < 0)
            return -errno;
    }

    struct inode *inode;
    int rc = extractor_create(self->extractor, dir, name_of(name), &member, &inode);
    if (!rc) {
        rc = fill(self, fd, name, &attributes, inode);
        if (!rc && linked)
            rc = remember_link(linked,
                               (struct original){attributes.st_dev, attributes.st_ino, inode});
        inode_put(self->extractor->fs, inode);
    }
    if (fd >= 0)
        (void)close(fd);
    return rc;
}

static int import_levels(struct importing *self)
{
    int rc = 0;
    while (self->level && !rc) {
        struct level *const level = self->level;
        array_cut(&self->path, level->path_length);
        if (level->next == level->names.count) {
            rc = leave(self);
            continue;
        }
        const char *const name = level->names.bytes + level->next;
        level->next += strlen(name) + 1;
        array_append_text(&self->path, level->parent ? "/" : "");
        array_append_text(&self->path, name);
        rc = self->path.failed ? -ENOMEM : import_name(self, name);
        if (!rc)
            rc = progress_step(&self->extractor->progress, 0);
    }
    return rc;
}

int import_directory(struct extractor *extractor, int fd)
{
    struct importing *const self = calloc(1, sizeof *self);
    if (!self)
        return extractor_fail(extractor, -ENOMEM, NULL);
    self->extractor = extractor;
    self->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    struct stat attributes;
    int rc = self->fd < 0 || fstat(fd, &attributes)
                 ? -errno
                 : fill(self, fd, ".", &attributes, extractor->top);
    if (!rc)
        rc = import_levels(self);
    if (rc)
        (void)extractor_fail(extractor, rc, self->path.count ? self->path.bytes : NULL);

    while (self->level)
        pop(self);
    for (struct original *next; (next = map_drain(&self->linked));) {
        inode_put(extractor->fs, next->copy);
        free(next);
    }
    if (self->fd >= 0)
        (void)close(self->fd);
    array_free(&self->path);
    free(self);
    return rc;
}
