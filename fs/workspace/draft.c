#include "fs/workspace/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/text.h"
#include "fs/core/file.h"
#include "fs/snapshot/compare.h"

#define DISPOSABLE ".rcufs-draft-"
#define HASH_DIGITS 16

struct draft_name draft_name(const char *path, uint64_t nonce)
{
    struct draft_name name;
    (void)snprintf(name.text, sizeof name.text, "%s%016" PRIx64,
                   nonce ? ".rcufs-moved-" : DISPOSABLE,
                   (uint64_t)XXH64(path, strlen(path), nonce));
    return name;
}

bool draft_is_disposable(const char *name)
{
    return text_begins(name, DISPOSABLE) && strlen(name) == strlen(DISPOSABLE) + HASH_DIGITS &&
           strspn(name + strlen(DISPOSABLE), "0123456789abcdef") == HASH_DIGITS;
}

int draft_remove(int dir, const char *name)
{
    if (!unlinkat(dir, name, 0) || (errno == EISDIR && !unlinkat(dir, name, AT_REMOVEDIR)))
        return 0;
    return errno == ENOENT ? 0 : -errno;
}

mode_t draft_narrow_group(mode_t mode)
{
    return mode & (~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3);
}

/*
 * name is empty for fd itself. If an id cannot be given, *mode loses its set-id bit. Unmapped
 * groups all look alike, so a new program does not keep that bit on the strength of a match.
 */
static int set_owner(int fd, const char *name, struct owner owner, bool is_new, mode_t *mode)
{
    const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
    const struct owner halves[] = {{owner.uid, (gid_t)-1}, {(uid_t)-1, owner.gid}};
    for (unsigned i = 0; i < 2; i++) {
        if ((halves[i].uid == (uid_t)-1 && halves[i].gid == (gid_t)-1) ||
            !fchownat(fd, name, halves[i].uid, halves[i].gid, flags))
            continue;
        if (errno != EPERM && errno != EINVAL)
            return -errno;
        struct stat file;
        const bool loses_group = i && (fstatat(fd, name, &file, flags) || file.st_gid != owner.gid);
        if (loses_group)
            *mode = draft_narrow_group(*mode);
        if (!i || loses_group || (is_new && !S_ISDIR(*mode)))
            *mode &= ~(mode_t)(i ? S_ISGID : S_ISUID);
    }
    return 0;
}

/*
 * Removes the xattr if value is NULL. Only a file that its owner may write takes user xattrs, so
 * the mode may be left changed. As with cp -a, a disk without xattrs gets none.
 */
static int write_xattr(int fd, const char *name, const struct xattr *value)
{
    for (bool retried = false;; retried = true) {
        const int failed = value ? fsetxattr(fd, name, xattr_value(value), value->size, 0)
                                 : fremovexattr(fd, name);
        if (!failed || errno == ENOTSUP || errno == ENODATA)
            return 0;
        if (errno != EACCES || retried || fchmod(fd, S_IRWXU))
            return -errno;
    }
}

/* Returns how many xattrs it has touched. A new file may have inherited ACLs that inode lacks. */
static int set_xattrs(int fd, const struct inode *inode, const struct inode *former)
{
    int count = 0;
    int rc = former ? 0 : write_xattr(fd, XATTR_ACL_ACCESS, NULL);
    if (!rc && !former && inode_is_dir(inode))
        rc = write_xattr(fd, XATTR_ACL_DEFAULT, NULL);
    for (const struct xattr *old = former ? former->xattrs : NULL; old && !rc; old = old->next)
        if (!*xattrs_find(&inode->xattrs, old->name) && !(rc = write_xattr(fd, old->name, NULL)))
            count++;
    for (const struct xattr *next = inode->xattrs; next && !rc; next = next->next)
        if (!(former && compare_has_xattr(former, next)) &&
            !(rc = write_xattr(fd, next->name, next)))
            count++;
    return rc ? rc : count;
}

int draft_set_attributes(int fd, struct inode *inode, struct inode *former, struct owner owner)
{
    mode_t mode = inode_mode(inode);
    int rc = set_owner(fd, "", owner, !former, &mode);
    if (rc || (rc = set_xattrs(fd, inode, former)) < 0)
        return rc;
    const bool stale = rc || !former || inode_mode(former) != mode || mode & (S_ISUID | S_ISGID);
    struct stat now;
    if (stale && (fstat(fd, &now) || (now.st_mode != mode && fchmod(fd, mode & ALLPERMS))))
        return -errno;
    return 0;
}

/* The holes of a file in the base are not known, so there a long run of zeros becomes one. */
static int write_data(struct fs *fs, int fd, struct inode *inode, off_t size, char *buffer)
{
    off_t written = 0;
    for (off_t at = 0, end = 0; at < size;) {
        if (at == end) {
            if ((at = file_seek(inode, (uint64_t)at, SEEK_DATA)) < 0)
                break;
            end = file_seek(inode, (uint64_t)at, SEEK_HOLE);
        }
        ssize_t length =
            file_read(fs, inode, buffer, MIN((size_t)(end - at), DRAFT_BUFFER), (uint64_t)at);
        if (length <= 0)
            return length ? (int)length : -EIO;
        if (!inode->data.origin || (size_t)length < DRAFT_BUFFER || *buffer ||
            memcmp(buffer, buffer + 1, DRAFT_BUFFER - 1) != 0) {
            /* After a short write, the next round reads the rest again. */
            if ((length = pwrite(fd, buffer, (size_t)length, at)) < 0)
                return -errno;
            written = at + length;
        }
        at += length;
    }
    return written < size && ftruncate(fd, size) ? -errno : 0;
}

int draft_make_file(struct fs *fs, int dir, const char *name, struct inode *inode,
                    struct owner owner, char *buffer)
{
    const int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return -errno;
    struct stat wanted;
    inode_stat(inode, &wanted);
    int rc = write_data(fs, fd, inode, wanted.st_size, buffer);
    if (!rc)
        rc = draft_set_attributes(fd, inode, NULL, owner);
    if (!rc && futimens(fd, (struct timespec[]){wanted.st_atim, wanted.st_mtim}))
        rc = -errno;
    if (rc) {
        close(fd);
        return rc;
    }
    (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return fd;
}

int draft_make_special(int dir, const char *name, struct inode *inode, struct owner owner)
{
    struct stat wanted;
    inode_stat(inode, &wanted);
    const char *const target = inode_target(inode);
    if (target ? symlinkat(target, dir, name) : mknodat(dir, name, wanted.st_mode, wanted.st_rdev))
        return -errno;
    const int rc = set_owner(dir, name, owner, true, &wanted.st_mode);
    if (rc)
        return rc;
    const struct timespec times[] = {wanted.st_atim, wanted.st_mtim};
    return (!target && fchmodat(dir, name, wanted.st_mode & ALLPERMS, AT_SYMLINK_NOFOLLOW)) ||
                   utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW)
               ? -errno
               : 0;
}
