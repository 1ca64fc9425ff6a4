#include "base/host/beneath.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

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
