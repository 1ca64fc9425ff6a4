/* Making, mounting and freeing a filesystem, and what acts on the whole of it. */
#include <stdlib.h>

#include "fs/api/api.h"
#include "fs/core/freeze.h"
#include "fs/mount/save_lock.h"
#include "fs/snapshot/snapshot.h"

static _Thread_local struct error last_error;

const char *rcufs_error(void)
{
    return last_error.text;
}

int rcufs_new(const char *options, struct rcufs **out)
{
    struct rcufs *const fs = malloc(sizeof *fs);
    if (!fs)
        return error_system(&last_error, -ENOMEM, "cannot make the filesystem");
    *fs = (struct rcufs){.lifecycle = PTHREAD_MUTEX_INITIALIZER};
    options_init(&fs->options);

    int rc = options_parse(&fs->options, options, &last_error);
    if (rc || (rc = service_new_fs(&fs->options, NULL, &fs->fs, &last_error)))
        free(fs);
    else
        *out = fs;
    return rc;
}

void rcufs_free(struct rcufs *fs)
{
    if (!fs)
        return;
    if (fs->service)
        (void)service_stop(fs->service, NULL, &last_error);
    (void)fs_free(fs->fs);
    free(fs);
}

int rcufs_mount(struct rcufs *fs, const char *mountpoint)
{
    pthread_mutex_lock(&fs->lifecycle);
    int rc;
    if (fs->service) {
        rc = error_set(&last_error, -EBUSY, "the filesystem is mounted already");
    } else {
        if (!realpath(mountpoint, fs->mountpoint))
            *fs->mountpoint = '\0';
        rc = service_start(fs->fs, &fs->options, mountpoint, &fs->service, &last_error);
    }
    pthread_mutex_unlock(&fs->lifecycle);
    return rc;
}

int rcufs_unmount(struct rcufs *fs)
{
    pthread_mutex_lock(&fs->lifecycle);
    int rc = fs->service ? service_unmount(fs->service, NULL, &last_error)
                         : error_set(&last_error, -EINVAL, "the filesystem is not mounted");
    if (!rc) {
        rc = service_stop(fs->service, NULL, &last_error);
        fs->service = NULL;
    }
    pthread_mutex_unlock(&fs->lifecycle);
    return rc;
}

int rcufs_load(struct rcufs *fs, const char *file)
{
    pthread_mutex_lock(&fs->lifecycle);
    const int rc = fs->service ? error_set(&last_error, -EBUSY, "the filesystem is mounted")
                               : save_lock_load(fs->fs, file, NULL, &last_error);
    pthread_mutex_unlock(&fs->lifecycle);
    return rc;
}

int rcufs_save(struct rcufs *fs, const char *file)
{
    struct target *target;
    pthread_mutex_lock(&fs->lifecycle);
    int rc = save_lock_open_target(file, fs->service && *fs->mountpoint ? fs->mountpoint : NULL,
                                   &target, &last_error);
    if (fs->service)
        drain_wait(service_session(fs->service));
    pthread_mutex_unlock(&fs->lifecycle);
    if (rc)
        return rc;
    rc = target_save(target, fs->fs, NULL, &last_error);
    target_close(target);
    return rc;
}

int rcufs_statfs(struct rcufs *fs, struct statvfs *out)
{
    fs_statfs(fs->fs, out);
    return 0;
}

static int clone_path(struct rcufs *fs, const char *from, const char *to)
{
    struct inode *source;
    int rc = api_find(fs->fs, from, WALK_NOFOLLOW, &source);
    if (rc)
        return rc;

    struct walk_place place;
    if (!(rc = api_find_vacancy(fs->fs, to, inode_is_dir(source), &place))) {
        rc = snapshot_clone(fs->fs, source, inode_of(place.dir), name_of(place.name), NULL);
        inode_put(fs->fs, inode_of(place.dir));
    }
    inode_put(fs->fs, source);
    return rc;
}

/* The walks are inside the freeze, so that a rollback cannot replace what they find. */
int rcufs_clone(struct rcufs *fs, const char *from, const char *to)
{
    freeze_begin(fs->fs, FREEZE_WRITES);
    const int rc = clone_path(fs, from, to);
    freeze_end(fs->fs);
    return rc;
}

int rcufs_snapshot(struct rcufs *fs, const char *name)
{
    return snapshot_take(fs->fs, name);
}

int rcufs_snapshot_delete(struct rcufs *fs, const char *name)
{
    return snapshot_delete(fs->fs, name);
}

int rcufs_rollback(struct rcufs *fs, const char *name)
{
    return snapshot_rollback(fs->fs, name, NULL);
}

int rcufs_snapshot_list(struct rcufs *fs, int (*visit)(void *context, const char *name),
                        void *context)
{
    struct array list = {0};
    int rc = snapshot_list(fs->fs, &list);
    const char *const names = list.items;
    for (size_t at = 0; !rc && at < list.count; at += strlen(names + at) + 1)
        rc = visit(context, names + at);
    array_free(&list);
    return rc;
}
