/* Making, mounting and freeing a filesystem, and what acts on the whole of it. */
#include <stdlib.h>
#include <syslog.h>

#include "base/thread.h"
#include "fs/api/api.h"

#include "fs/fuse/mappings.h"
#include "fs/mount/save_lock.h"
#include "fs/snapshot/stage.h"

static _Thread_local struct error last_error;

const char *rcufs_error(void)
{
    return last_error.text;
}

static void log_note(const char *note)
{
    syslog(LOG_WARNING, "rcufs: %s", note);
}

static int load_and_tell(struct fs *fs, struct inode *top, const char *file)
{
    const int rc = save_lock_load(&(struct load){fs, top, NULL, NULL}, file, &last_error);
    rescue_tell(file, log_note);
    return rc;
}

int rcufs_new(const char *options, struct rcufs **out)
{
    struct rcufs *const fs = malloc(sizeof *fs);
    if (!fs)
        return error_system(&last_error, -ENOMEM, "cannot make the filesystem");
    *fs = (struct rcufs){.lifecycle = PTHREAD_MUTEX_INITIALIZER};
    options_init(&fs->options);

    int rc = options_parse(&fs->options, options, &last_error);
    if (!rc)
        rc = service_new_fs(&fs->options, NULL, &fs->fs, &last_error);
    if (*fs->options.load)
        rescue_tell(fs->options.load, log_note);
    if (rc)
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
        (void)service_stop(fs->service, NULL, &(struct rescue){0}, &last_error);
    (void)fs_free(fs->fs);
    free(fs);
}

int rcufs_mount(struct rcufs *fs, const char *mountpoint)
{
    MUTEX_GUARD(&fs->lifecycle);
    if (fs->service)
        return error_set(&last_error, -EBUSY, "the filesystem is mounted already");
    if (!realpath(mountpoint, fs->mountpoint))
        *fs->mountpoint = '\0';
    return service_start(fs->fs, &fs->options, mountpoint, SERVICE_PLAIN, &fs->service,
                         &last_error);
}

int rcufs_unmount(struct rcufs *fs)
{
    MUTEX_GUARD(&fs->lifecycle);
    int rc = fs->service ? service_unmount(fs->service, NULL, &last_error)
                         : error_set(&last_error, -EINVAL, "the filesystem is not mounted");
    if (!rc) {
        rc = service_stop(fs->service, NULL, &(struct rescue){0}, &last_error);
        fs->service = NULL;
    }
    return rc;
}

int rcufs_load(struct rcufs *fs, const char *file)
{
    MUTEX_GUARD(&fs->lifecycle);
    return fs->service ? error_set(&last_error, -EBUSY, "the filesystem is mounted")
                       : load_and_tell(fs->fs, fs_root(fs->fs), file);
}

static int load_at(struct fs *fs, const char *file, const char *path)
{
    struct walk_place place;
    int rc = api_find_vacancy(fs, path, true, &place);
    if (rc)
        return error_system(&last_error, rc, "cannot make %s", error_quote(path).text);
    struct inode *top;
    struct inode *stage;
    int load_rc = 0; /* the load explains its own failure */
    if (!(rc = stage_directory(fs, name_of(place.name), fs->uid, fs->gid, &top, &stage))) {
        if (!(load_rc = load_and_tell(fs, top, file))) {
            const unsigned pass = fs_enter(fs);
            rc = stage_graft(fs, stage, inode_of(place.dir), name_of(place.name));
            fs_leave(fs, pass);
        }
        stage_free(fs, stage);
    }
    inode_put(fs, inode_of(place.dir));
    return rc ? error_system(&last_error, rc, "cannot make %s", error_quote(path).text) : load_rc;
}

int rcufs_load_at(struct rcufs *fs, const char *file, const char *path)
{
    MUTEX_GUARD(&fs->lifecycle);
    return fs->service ? error_set(&last_error, -EBUSY, "the filesystem is mounted")
                       : load_at(fs->fs, file, path);
}

int rcufs_save(struct rcufs *fs, const char *file)
{
    struct target *target;
    pthread_mutex_lock(&fs->lifecycle);
    int rc = save_lock_open_target(file, fs->service && *fs->mountpoint ? fs->mountpoint : NULL,
                                   &target, &last_error);
    if (fs->service)
        mappings_flush(service_session(fs->service));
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
