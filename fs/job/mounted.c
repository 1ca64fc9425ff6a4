#include "fs/job/mounted.h"

#include <errno.h>
#include <sys/vfs.h>

#include "base/host/mounts.h"
#include "fs/mount/path.h"
#include "fs/mount/route.h"

int mounted_resolve(const char *argument, char path[PATH_MAX], struct error *error)
{
    const struct quoted name = error_quote(argument);
    const int rc = path_resolve(argument, path);
    if (rc < 0)
        return error_system(error, rc, "cannot find %s", name.text);

    struct mounts_place place;
    if (mounts_locate(path, &place) < 0 || place.is_root)
        return 0;
    if (mounts_is_rcufs(place.device))
        return error_set(error, -EINVAL, "%s is inside an rcufs mount; name its mount point",
                         name.text);
    return error_set(error, -EINVAL, "%s is not an rcufs mount", name.text);
}

int mounted_open(const char *argument, struct control **out, struct error *error)
{
    char path[PATH_MAX];
    const int rc = mounted_resolve(argument, path, error);
    return rc < 0 ? rc : control_open(path, out, error);
}

int mounted_clear_dead(const char *path, struct error *error)
{
    struct statfs ignored;
    if (statfs(path, &ignored) == 0 || (errno != ENOTCONN && errno != ECONNABORTED))
        return 0;
    struct mounts_place place;
    if (mounts_locate(path, &place) < 0 || !place.is_root || !mounts_is_rcufs(place.device))
        return 0;
    return route_unmount(path, true, error);
}
