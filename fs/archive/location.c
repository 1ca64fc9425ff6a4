#include "fs/archive/location.h"

#include "base/cleanup.h"
#include "base/host/mounts.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    SYMLINKS_MAX = 40,
};

/* Moves location to path, which is relative to its directory. Changes path. */
static int move_to(struct location *location, char *path)
{
    char *const slash = strrchr(path, '/');
    char *const name = slash ? slash + 1 : path;
    if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
        return *path ? -EISDIR : -ENOENT;
    if (snprintf(location->name, sizeof location->name, "%s", name) > NAME_MAX)
        return -ENAMETOOLONG;

    *name = '\0';
    const int dir = openat(location->dir, slash ? path : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return -errno;
    location_close(location);
    location->dir = dir;
    return 0;
}

static bool is_descriptor(const struct location *link)
{
    struct statfs filesystem;
    return !link->name[strspn(link->name, "0123456789")] && !fstatfs(link->dir, &filesystem) &&
           filesystem.f_type == PROC_SUPER_MAGIC;
}

int location_open(const char *path, struct location *out)
{
    char next[PATH_MAX + 1];
    out->dir = AT_FDCWD;
    out->descriptor = -1;
    int rc = snprintf(next, sizeof next, "%s", path) >= PATH_MAX ? -ENAMETOOLONG : 0;
    for (int links = 0; !rc; links++) {
        rc = links > SYMLINKS_MAX ? -ELOOP : move_to(out, next);
        if (rc)
            break;
        const ssize_t length = readlinkat(out->dir, out->name, next, PATH_MAX);
        if (length < 0)
            return 0;
        next[length] = '\0';
        if (is_descriptor(out))
            out->descriptor = (int)strtol(out->name, NULL, 10);
    }
    location_close(out);
    return rc;
}

void location_close(struct location *location)
{
    fd_close(&location->dir);
    location->dir = AT_FDCWD;
}

void location_directory(const struct location *location, char out[PATH_MAX])
{
    const struct formatted link = text_format("/proc/self/fd/%d", location->dir);
    const ssize_t length = readlink(link.text, out, PATH_MAX);
    out[length > 0 && length < PATH_MAX ? length : 0] = '\0';
}

int location_revive(const struct location *location, const char *directory)
{
    struct stat old, new;
    if (fstat(location->dir, &old) || old.st_nlink)
        return 0;

    /* A symlink could lead into the mount that is being saved. */
    const struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                                 .resolve = RESOLVE_NO_SYMLINKS};
    AUTO(fd_close) const int dir = (int)syscall(SYS_openat2, AT_FDCWD, directory, &how, sizeof how);
    if (dir < 0 || fstat(dir, &new) || new.st_dev != old.st_dev)
        return -ENOENT;
    return dup3(dir, location->dir, O_CLOEXEC) < 0 ? -ENOENT : 0;
}

static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_fuse_root(const char *path)
{
    struct statfs filesystem;
    struct mounts_place place;
    return !statfs(path, &filesystem) && filesystem.f_type == FUSE_SUPER_MAGIC &&
           !mounts_locate(path, &place) && place.is_root;
}

bool location_is_under(const struct location *location, const char *path)
{
    struct stat top, here, below;
    if (stat(path, &top) || fstat(location->dir, &here))
        return false;
    /* A bind mount of part of a live mount does not have its root above it. */
    if (here.st_dev == top.st_dev && is_fuse_root(path))
        return true;

    AUTO(fd_close) int dir = fcntl(location->dir, F_DUPFD_CLOEXEC, 0);
    while (dir >= 0 && !is_same(&here, &top)) {
        const int parent = openat(dir, "..", O_PATH | O_CLOEXEC);
        (void)close(dir);
        dir = parent;
        below = here;
        if (dir < 0 || fstat(dir, &here) || is_same(&here, &below))
            break;
    }
    return is_same(&here, &top);
}
