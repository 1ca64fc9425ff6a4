/* Open files. */
#include <fcntl.h>
#include <limits.h>

#include "fs/api/api.h"
#include "fs/core/file.h"

/* O_LARGEFILE, O_CLOEXEC and O_NOCTTY are passed by habit, and mean nothing here. */
#define OPEN_FLAGS                                                                                 \
    (O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW | O_LARGEFILE | O_CLOEXEC | O_NOCTTY)

struct rcufs_file {
    struct fs *fs;
    struct inode *inode;
    int access;
};

static int find_or_create(struct fs *fs, const char *path, int flags, mode_t mode,
                          struct inode **out, bool *created)
{
    const struct creation what = api_creation(fs, S_IFREG, mode);
    struct walk_place place;
    int rc = walk_parent(&fs->tree, path,
                         flags & (O_EXCL | O_NOFOLLOW) ? WALK_NOFOLLOW : WALK_FOLLOW, &place);
    if (rc)
        return rc;

    struct inode *const dir = inode_of(place.dir);
    if (place.last != WALK_NAME || place.slash) {
        rc = place.last != WALK_NAME && flags & O_EXCL ? -EEXIST : -EISDIR;
    } else {
        do {
            rc = names_create(fs, dir, name_of(place.name), &what, out);
            *created = !rc;
        } while (rc == -EEXIST && !(flags & O_EXCL) &&
                 (rc = names_lookup(fs, dir, name_of(place.name), out)) == -ENOENT);
    }
    inode_put(fs, dir);
    return rc;
}

static int check_regular(const struct inode *inode)
{
    const mode_t mode = inode_mode(inode);
    if (S_ISREG(mode))
        return 0;
    if (S_ISLNK(mode))
        return -ELOOP;
    return S_ISDIR(mode) ? -EISDIR : -ENXIO;
}

/* Context: inside fs_enter(), if flags can change anything. */
static int open_inode(struct fs *fs, const char *path, int flags, mode_t mode, struct inode **out)
{
    bool created = false;
    int rc = flags & O_CREAT
                 ? find_or_create(fs, path, flags, mode, out, &created)
                 : api_find(fs, path, flags & O_NOFOLLOW ? WALK_NOFOLLOW : WALK_FOLLOW, out);
    if (rc || created)
        return rc;

    rc = check_regular(*out);
    if (!rc && flags & O_TRUNC)
        rc = inode_change_waiting(fs, *out, &(struct inode_change){.fields = CHANGE_SIZE});
    if (rc)
        inode_put(fs, *out);
    return rc;
}

int rcufs_open(struct rcufs *fs, const char *path, int flags, mode_t mode, struct rcufs_file **out)
{
    if (flags & ~OPEN_FLAGS || (flags & O_ACCMODE) == O_ACCMODE)
        return -EINVAL;
    struct pool *const pool = &fs->fs->tree.pool;
    struct rcufs_file *const file = pool_alloc(pool, sizeof *file);
    if (!file)
        return -ENOMEM;
    *file = (struct rcufs_file){.fs = fs->fs, .access = flags & O_ACCMODE};

    const bool changes = flags & (O_CREAT | O_TRUNC);
    const unsigned pass = changes ? fs_enter(fs->fs) : 0;
    const int rc =
        changes && fs->fs->mounted ? -EBUSY : open_inode(fs->fs, path, flags, mode, &file->inode);
    if (changes)
        fs_leave(fs->fs, pass);
    if (rc)
        pool_free(pool, file, sizeof *file);
    else
        *out = file;
    return rc;
}

int rcufs_close(struct rcufs_file *file)
{
    if (!file)
        return -EBADF;
    struct fs *const fs = file->fs;
    inode_put(fs, file->inode);
    pool_free(&fs->tree.pool, file, sizeof *file);
    deferred_poll(&fs->tree.deferred);
    return 0;
}

ssize_t rcufs_pread(struct rcufs_file *file, void *buffer, size_t length, int64_t offset)
{
    if (file->access == O_WRONLY)
        return -EBADF;
    if (offset < 0 || length > SSIZE_MAX)
        return -EINVAL;
    return file_read(file->fs, file->inode, buffer, length, (uint64_t)offset);
}

ssize_t rcufs_pwrite(struct rcufs_file *file, const void *bytes, size_t length, int64_t offset)
{
    if (file->access == O_RDONLY)
        return -EBADF;
    if (offset < 0 || length > SSIZE_MAX)
        return -EINVAL;

    struct progress progress = {0};
    const unsigned pass = fs_enter(file->fs);
    int rc = file->fs->mounted ? -EBUSY : 0;
    while (!rc && (rc = file_write(file->fs, file->inode, bytes, length, (uint64_t)offset,
                                   &progress)) == -EWOULDWAIT)
        rc = file_wait(file->fs, &progress);
    fs_leave(file->fs, pass);
    return progress.done ? (ssize_t)progress.done : rc;
}
