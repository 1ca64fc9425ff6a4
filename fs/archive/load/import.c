#include "fs/archive/load/import.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/array.h"

/* A file of the host that has several names, and the first of them that was read. */
struct original {
    dev_t dev;
    ino_t ino;
    char path[];
};

/* A directory on the way from the top to the current file. */
struct level {
    dev_t dev;
    ino_t ino;
    size_t first, next; /* in importing.names: where its names begin, and the next one to import */
    size_t path_length;
};

struct importing {
    struct reader *reader;
    struct array levels; /* outermost first */
    struct array names;  /* those of each level in turn, each with its NUL */
    int fd;              /* of the last level */
    struct array path;
    struct map linked; /* struct original */
    char chunk[ARCHIVE_CHUNK], xattr_names[XATTR_LIST_MAX];
};

/*
 * The file's slot in linked, which is empty the first time; or NULL without memory. A device and an
 * inode number do not fit in one key, so a file whose key is taken tries the next.
 */
static struct map_slot *find_linked(struct importing *self, const struct stat *attributes)
{
    for (uint64_t key = attributes->st_ino + (attributes->st_dev << 40);; key++) {
        struct map_slot *const slot = map_at(&self->linked, key ? key : 1);
        const struct original *const known = slot ? slot->pointer : NULL;
        if (!known || (known->dev == attributes->st_dev && known->ino == attributes->st_ino))
            return slot;
    }
}

static int remember_link(struct map_slot *slot, const struct stat *attributes, const char *path)
{
    struct original *const original = slot->pointer = malloc(sizeof *original + strlen(path) + 1);
    if (!original)
        return -ENOMEM;
    *original = (struct original){attributes->st_dev, attributes->st_ino};
    memcpy(original->path, path, strlen(path) + 1);
    return 0;
}

/* Copies [offset, end), or as much of it as is still there. */
static int copy_range(struct importing *self, int fd, off_t offset, off_t end)
{
    while (offset < end) {
        const ssize_t length =
            pread(fd, self->chunk, (size_t)MIN(end - offset, ARCHIVE_CHUNK), offset);
        if (length <= 0)
            return length ? -errno : 0;
        int rc = reader_data(self->reader, self->chunk, (size_t)length, (uint64_t)offset);
        if (!rc)
            rc = progress_step(&self->reader->progress, (uint64_t)length);
        if (rc)
            return rc;
        offset += length;
    }
    return 0;
}

static int copy_data(struct importing *self, int fd, off_t size)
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
        rc = end > start && (uint64_t)(end - start) > self->reader->limits.size
                 ? -ENOSPC
                 : copy_range(self, fd, start, end);
    }
    return rc;
}

/* fd is -1 for a symlink or a special file, which is reached by name through /proc, if mounted. */
static int copy_xattrs(struct importing *self, int fd, const char *name)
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
            rc = reader_xattr(self->reader, next, self->chunk, (size_t)size);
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
        .atime = {attributes->st_atim.tv_sec, attributes->st_atim.tv_nsec},
        .mtime = {attributes->st_mtim.tv_sec, attributes->st_mtim.tv_nsec},
    };
}

static int read_names(struct importing *self, int fd)
{
    for (;;) {
        const ssize_t length = getdents64(fd, self->chunk, ARCHIVE_CHUNK);
        if (length < 0)
            return -errno;
        if (!length)
            return self->names.failed ? -ENOMEM : 0;
        for (ssize_t offset = 0; offset < length;) {
            const char *const entry = self->chunk + offset;
            const char *const name = entry + offsetof(struct dirent64, d_name);
            if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
                array_append(&self->names, name, strlen(name) + 1);
            unsigned short size;
            memcpy(&size, entry + offsetof(struct dirent64, d_reclen), sizeof size);
            offset += size;
        }
    }
}

/* Makes the directory fd the current level. An empty one is skipped: it may deny us its "..". */
static int enter(struct importing *self, int fd, const struct stat *attributes)
{
    const struct level level = {attributes->st_dev, attributes->st_ino, self->names.count,
                                self->names.count, self->path.count};
    const int rc = read_names(self, fd);
    if (rc || self->names.count == level.first)
        return rc;
    return dup3(fd, self->fd, O_CLOEXEC) < 0 ? -errno
                                             : array_push(&self->levels, &level, sizeof level);
}

/* Goes up from level, which is the last, to the one before it. */
static int leave(struct importing *self, const struct level *level)
{
    array_cut(&self->names, level->first);
    if (!--self->levels.count)
        return 0;
    const int parent = openat(self->fd, "..", O_PATH | O_CLOEXEC);
    if (parent < 0)
        return -errno;
    (void)close(self->fd);
    self->fd = parent;

    struct stat found;
    if (fstat(parent, &found))
        return -errno;
    return found.st_dev == level[-1].dev && found.st_ino == level[-1].ino ? 0 : -ESTALE;
}

/* Entering a directory may move name, so that comes last. */
static int send_member(struct importing *self, int fd, const char *name, const char *target,
                       const struct stat *attributes)
{
    const struct member member = member_from(attributes);
    int rc = reader_begin(self->reader, STEP_CREATE, self->path.bytes, target, &member);
    if (!rc && S_ISREG(member.mode))
        rc = copy_data(self, fd, attributes->st_size);
    if (!rc)
        rc = copy_xattrs(self, fd, name);
    return !rc && S_ISDIR(member.mode) ? enter(self, fd, attributes) : rc;
}

static int import_name(struct importing *self, const char *name)
{
    struct stat attributes;
    if (fstatat(self->fd, name, &attributes, AT_SYMLINK_NOFOLLOW))
        return -errno;
    const mode_t mode = attributes.st_mode;

    if (!S_ISDIR(mode) && attributes.st_nlink > 1) {
        struct map_slot *const slot = find_linked(self, &attributes);
        const struct original *const first = slot ? slot->pointer : NULL;
        if (first)
            return reader_begin(self->reader, STEP_LINK, self->path.bytes, first->path,
                                &(struct member){0});
        if (!slot || remember_link(slot, &attributes, self->path.bytes))
            return -ENOMEM;
    }
    if (S_ISLNK(mode)) {
        const ssize_t length = readlinkat(self->fd, name, self->chunk, PATH_MAX);
        if (length < 0)
            return -errno;
        self->chunk[length] = '\0';
    }
    if (!S_ISREG(mode) && !S_ISDIR(mode))
        return send_member(self, -1, name, S_ISLNK(mode) ? self->chunk : NULL, &attributes);

    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    AUTO(fd_close) const int fd = openat(self->fd, name, flags);
    return fd < 0 ? -errno : send_member(self, fd, name, NULL, &attributes);
}

static int import_levels(struct importing *self)
{
    int rc = 0;
    while (self->levels.count && !rc) {
        struct level *const level = (struct level *)self->levels.items + self->levels.count - 1;
        array_cut(&self->path, level->path_length);
        if (level->next == self->names.count) {
            rc = leave(self, level);
            continue;
        }
        const char *const name = self->names.bytes + level->next;
        level->next += strlen(name) + 1;
        array_append_text(&self->path, level->path_length ? "/" : "");
        rc = array_append_text(&self->path, name) ? -ENOMEM : import_name(self, name);
        if (!rc)
            rc = progress_step(&self->reader->progress, 0);
    }
    return rc;
}

int import_directory(struct reader *reader, int fd)
{
    struct importing *const self = calloc(1, sizeof *self);
    if (!self)
        return reader_fail(reader, -ENOMEM);
    self->reader = reader;
    self->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    struct stat attributes = {0};
    int rc = self->fd < 0 || fstat(fd, &attributes) ? -errno : array_append_text(&self->path, "");
    if (!rc && !(rc = send_member(self, fd, ".", NULL, &attributes)))
        rc = import_levels(self);
    reader->path = self->path.bytes;
    (void)reader_fail(reader, rc);
    reader->path = NULL;

    for (struct original *next; (next = map_drain(&self->linked));)
        free(next);
    fd_close(&self->fd);
    array_free(&self->levels);
    array_free(&self->names);
    array_free(&self->path);
    free(self);
    return rc;
}
