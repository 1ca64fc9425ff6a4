#include "fs/cli/scratch.h"

#include <errno.h>
#include <ftw.h>
#include <glib.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/host/mounts.h"
#include "fs/mount/path.h"

static int make_in(const char *parent, char path[PATH_MAX])
{
    char resolved[PATH_MAX];
    const int rc = path_resolve(parent, resolved);
    if (rc < 0)
        return rc;
    if (snprintf(path, PATH_MAX, "%s/rcufs-XXXXXX", resolved[1] ? resolved : "") >= PATH_MAX)
        return -ENAMETOOLONG;
    return mkdtemp(path) ? 0 : -errno;
}

/* As it is within another `rcufs run`. The helper is root, which that mount may not admit. */
static bool is_fuse(const char *directory)
{
    struct statfs found;
    return statfs(directory, &found) == 0 && found.f_type == FUSE_SUPER_MAGIC;
}

int scratch_make(char path[PATH_MAX], struct error *error)
{
    const char *const chosen = getenv("TMPDIR");
    const char *const parents[] = {
        chosen && !is_fuse(chosen) ? chosen : NULL,
        "/tmp",
        "/var/tmp",
        "/dev/shm",
        getenv("XDG_RUNTIME_DIR"),
    };
    int rc = -ENOENT;
    for (size_t i = 0; i < G_N_ELEMENTS(parents) && rc < 0; i++) {
        if (parents[i])
            rc = make_in(parents[i], path);
    }
    if (rc < 0)
        return error_set(error, -ENOENT,
                         "cannot make a temporary mount point; set TMPDIR to a writable directory");
    return 0;
}

static bool is_mounted_within(void *path, const struct mounts_entry *entry)
{
    return path_within(entry->path, path);
}

static int remove_entry(const char *path, const struct stat *attributes, int kind,
                        struct FTW *position)
{
    (void)attributes;
    (void)kind;
    if (position->level > 0)
        (void)remove(path);
    return 0;
}

int scratch_remove(const char *path, struct error *error)
{
    enum {
        ATTEMPTS = 100, /* a process that the command left behind may still be writing here */
        OPEN_DIRECTORIES = 16,
    };
    for (int attempt = 1; rmdir(path) < 0 && errno != ENOENT; attempt++) {
        const int code = -errno;
        if (code != -ENOTEMPTY || attempt == ATTEMPTS ||
            mounts_each(is_mounted_within, (void *)path))
            return error_system(error, code, "cannot remove %s", error_quote(path).text);
        (void)nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }
    return 0;
}

int scratch_try(route_function *route, const struct options *options, struct error *error)
{
    char path[PATH_MAX];
    int rc = scratch_make(path, error);
    if (rc < 0)
        return rc;
    rc = route(options, path, error);
    if (rc >= 0) {
        close(rc);
        rc = route_unmount(path, true, error);
    }
    (void)scratch_remove(path, NULL);
    return rc;
}
