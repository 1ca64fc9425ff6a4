#include "base/host/beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cleanup.h"

static int open_piece(int dir, const char *path, int flags, bool cached)
{
    const struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC),
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS |
                   (cached ? RESOLVE_CACHED | RESOLVE_NO_XDEV : 0U),
    };
    const int fd = (int)syscall(SYS_openat2, dir, *path ? path : ".", &how, sizeof how);
    return fd < 0 ? -errno : fd;
}

int beneath_open(int dir, const char *path, int flags, bool cached)
{
    for (int at = dir;;) {
        char piece[PATH_MAX];
        const char *const slash =
            strnlen(path, PATH_MAX) == PATH_MAX ? memrchr(path, '/', PATH_MAX) : NULL;
        if (slash)
            *(char *)mempcpy(piece, path, (size_t)(slash - path)) = '\0';
        const int fd = slash ? open_piece(at, piece, O_PATH | O_DIRECTORY, cached)
                             : open_piece(at, path, flags, cached);
        if (at != dir)
            close(at);
        if (fd < 0 || !slash)
            return fd;
        at = fd;
        path = slash + 1;
    }
}

/* Only a directory's owner may ask for O_NOATIME. */
DIR *beneath_list(int dir, const char *path)
{
    int fd = beneath_open(dir, path, O_RDONLY | O_DIRECTORY | O_NOATIME, false);
    if (fd == -EPERM)
        fd = beneath_open(dir, path, O_RDONLY | O_DIRECTORY, false);
    DIR *const listing = fd < 0 ? NULL : fdopendir(fd);
    if (fd < 0)
        errno = -fd;
    else if (!listing)
        fd_close(&fd);
    return listing;
}
