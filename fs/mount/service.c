#include "fs/mount/service.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host/mounts.h"
#include "base/subpath.h"
#include "fs/control/server.h"
#include "fs/core/setattr.h"
#include "fs/fuse/lookup_errand.h"
#include "fs/fuse/mappings.h"
#include "fs/fuse/transport/transport.h"
#include "fs/fuse/writeback.h"
#include "fs/mount/config.h"
#include "fs/mount/namespace.h"
#include "fs/mount/path.h"
#include "fs/mount/route.h"
#include "fs/mount/save_lock.h"
#include "fs/workspace/scan.h"
#include "fs/workspace/workspace.h"

struct service {
    struct fs *fs;
    enum service_mode mode;
    struct session *session;
    struct server *server;
    struct transport transport;
    struct target *target;       /* NULL without save= */
    struct save_lock *save_lock; /* NULL unless that is a file */
    int connection;      /* a copy of the session's, to ask whether the mount still exists */
    dev_t device;        /* 0 if unknown */
    char path[PATH_MAX]; /* empty if the mount is somebody else's to remove */
};

static bool is_one_path(const char *one, const char *other)
{
    char resolved[2][PATH_MAX];
    return *other && !path_resolve_missing(one, resolved[0]) &&
           !path_resolve_missing(other, resolved[1]) && !strcmp(resolved[0], resolved[1]);
}

/* An archive or a base directory may describe the root too, but the options have the last word. */
static int set_root(struct fs *fs, const struct options *options, struct error *error)
{
    const unsigned fields = (options->has_mode ? CHANGE_MODE : 0U) |
                            (options->has_uid ? CHANGE_UID : 0U) |
                            (options->has_gid ? CHANGE_GID : 0U);
    if (!fields)
        return 0;
    const struct inode_change change = {
        .fields = fields,
        .mode = options->mode,
        .uid = options->uid,
        .gid = options->gid,
    };
    const unsigned pass = fs_enter(fs);
    const int rc = inode_change(fs, fs_root(fs), &change, NULL);
    fs_leave(fs, pass);
    return rc < 0 ? error_system(error, rc, "cannot set the root's mode and owner") : 0;
}

static int load(struct fs *fs, const struct options *options, const struct meter *meter,
                struct error *error)
{
    int rc = save_lock_load(&(struct load){fs, fs_root(fs), meter, NULL}, options->load, error);
    /* A file that is kept from one mount to the next does not exist before the first. */
    if (rc == -ENOENT && is_one_path(options->load, options->save) && access(options->load, F_OK))
        rc = 0;
    return rc < 0 ? rc : set_root(fs, options, error);
}

static int begin_workspace(struct fs *fs, const struct options *options, struct error *error)
{
    int rc = scan_base(fs, options->base, error);
    return rc || (rc = set_root(fs, options, error)) ? rc : workspace_begin(fs, error);
}

int service_new_fs(const struct options *options, const struct meter *meter, struct fs **out,
                   struct error *error)
{
    struct fs_config config;
    int rc = config_for_fs(options, &config, error);
    if (rc < 0)
        return rc;

    struct fs *fs = NULL;
    rc = fs_new(&config, &fs);
    fd_close(&config.spill_fd);
    if (rc < 0)
        return error_system(error, rc, "cannot make the filesystem");

    if ((*options->base && (rc = begin_workspace(fs, options, error)) < 0) ||
        (*options->load && (rc = load(fs, options, meter, error)) < 0)) {
        (void)fs_free(fs);
        return rc;
    }
    *out = fs;
    return 0;
}

static int resolve_mountpoint(struct service *service, const char *mountpoint, struct error *error)
{
    char *const path = service->path;
    const struct quoted name = error_quote(mountpoint);
    int rc = path_resolve(mountpoint, path);
    struct mounts_place place;
    if (rc == 0 && service->mode == SERVICE_PLAIN && mounts_locate(path, &place) == 0 &&
        place.is_root && mounts_is_rcufs(place.device))
        return error_set(error, -EBUSY,
                         "cannot mount on %s: rcufs is already mounted there; `rcufs unmount` "
                         "removes it, even if its daemon is dead",
                         name.text);

    struct stat directory;
    if (rc == 0)
        rc = stat(path, &directory) < 0 ? -errno : S_ISDIR(directory.st_mode) ? 0 : -ENOTDIR;
    return rc < 0 ? error_system(error, rc, "cannot mount on %s", name.text) : 0;
}

/* Does all that needs the directories which the mount is about to cover. */
static int prepare(struct service *service, const struct options *options, const char *mountpoint,
                   struct error *error)
{
    const bool has_path = mountpoint && path_descriptor(mountpoint) < 0;
    /* Asking for ACLs is what makes the kernel check permissions, whatever the parent chose. */
    if (mountpoint && !has_path && options->noxattr)
        return error_set(error, -EINVAL,
                         "noxattr cannot be used on an inherited descriptor: the kernel might "
                         "then check no permissions");
    if (has_path) {
        const int rc = resolve_mountpoint(service, mountpoint, error);
        if (rc < 0)
            return rc;
        char spill[PATH_MAX];
        if (*options->spill && path_resolve(options->spill, spill) == 0 &&
            path_within(spill, service->path))
            return error_set(error, -EINVAL, "cannot spill to %s: it is inside the mount",
                             error_quote(options->spill).text);
        char base[PATH_MAX];
        if (*options->base && path_resolve(options->base, base) == 0 &&
            path_within(service->path, base) && strcmp(service->path, base) != 0)
            return error_set(error, -EINVAL, "cannot mount on %s: it is inside the base directory",
                             error_quote(mountpoint).text);
    }
    if (!*options->save)
        return 0;
    return save_lock_open_target(options->save, has_path ? service->path : NULL, &service->target,
                                 error);
}

int service_check(const struct options *options, const char *mountpoint, enum service_mode mode,
                  struct error *error)
{
    struct service trial = {.mode = mode};
    const int rc = prepare(&trial, options, mountpoint, error);
    target_close(trial.target);
    return rc;
}

static bool is_mounted_at(const struct service *service, const char *path)
{
    struct mounts_place place;
    return mounts_locate(path, &place) == 0 && place.device == service->device;
}

static bool follow_move(void *context, const struct mounts_entry *entry)
{
    struct service *const service = context;
    return entry->device == service->device && is_mounted_at(service, entry->path) &&
           g_strlcpy(service->path, entry->path, sizeof service->path) < sizeof service->path;
}

/*
 * Removes this mount and never another: its path may have been renamed, or given to a later mount,
 * and so may its device number once the connection has ended.
 */
static int remove_mount(struct service *service, bool lazy, struct error *error)
{
    if (!*service->path || service->mode == SERVICE_COVERING ||
        !route_is_mounted(service->connection))
        return 0;
    if (service->device && !is_mounted_at(service, service->path) &&
        !mounts_each(follow_move, service))
        return lazy || !mounts_is_rcufs(service->device)
                   ? 0
                   : error_set(error, -EBUSY, "cannot unmount %s: another mount covers it",
                               error_quote(service->path).text);
    return route_is_mounted(service->connection) ? route_unmount(service->path, lazy, error) : 0;
}

static int lock_target(struct service *service, const char *path, struct error *error)
{
    struct fs_usage usage;
    fs_usage(service->fs, &usage);
    target_limit(service->target, usage.size);
    target_defer(service->target, true);
    if (target_is_stream(service->target))
        return 0;
    const int rc = save_lock_take(service->target, service->connection, &service->save_lock);
    if (rc == -EADDRINUSE)
        return error_set(error, rc, "cannot save to %s: too many mounts save to it already",
                         error_quote(path).text);
    return rc ? error_system(error, rc, "cannot save to %s", error_quote(path).text) : 0;
}

static int attach(struct service *service, const struct options *options, const char *mountpoint,
                  struct error *error)
{
    const int connection = *service->path ? route_by_any(options, service->path, error)
                                          : route_by_descriptor(path_descriptor(mountpoint), error);
    if (connection < 0)
        return connection;
    service->connection = connection;

    struct mounts_place place;
    if (*service->path && mounts_locate(service->path, &place) == 0)
        service->device = place.device;
    return service->target ? lock_target(service, options->save, error) : 0;
}

static int serve(struct service *service, const struct options *options, struct error *error)
{
    struct session_config config;
    config_for_session(options, &config);
    config.outlasts = service->target || !config.daemon;
    config.covers_dev = !strcmp(service->path, "/dev");
    config.inherited = !*service->path;
    config.shared |= config.inherited; /* the mounter's options are unknown */
    config.device = service->device;

    const int connection = fcntl(service->connection, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (connection < 0)
        return error_system(error, -errno, "cannot serve the mount");
    int rc = session_new(service->fs, connection, &config, &service->session);
    if (rc == -EBUSY)
        return error_set(error, rc, "the filesystem is mounted already");
    if (rc ||
        (rc = server_start(service->session, service->target, service->device, &service->server)))
        return error_system(error, rc, "cannot serve the mount");
    rc = transport_start(&service->transport, service->session, error);
    /* A notifier needs the device for its label, and cannot wait for a search. */
    if (!rc)
        (void)lookup_errand_find_mount(service->session);
    return rc;
}

int service_start(struct fs *fs, const struct options *options, const char *mountpoint,
                  enum service_mode mode, struct service **out, struct error *error)
{
    struct service *const service = calloc(1, sizeof *service);
    if (!service)
        return error_system(error, -ENOMEM, "cannot mount");
    service->fs = fs;
    service->mode = mode;
    service->connection = -1;

    int rc = prepare(service, options, mountpoint, error);
    if (rc == 0 && mode == SERVICE_COVERING)
        rc = namespace_shield(service->path, error);
    if (rc == 0)
        rc = attach(service, options, mountpoint, error);
    if (rc == 0)
        rc = serve(service, options, error);
    if (rc < 0) {
        service_discard(service);
        return rc;
    }
    *out = service;
    return 0;
}

struct session *service_session(const struct service *service)
{
    return service->session;
}

static int save(struct service *service, const struct meter *meter, struct error *error)
{
    return service->target ? target_save(service->target, service->fs, meter, error) : 0;
}

int service_unmount(struct service *service, const struct meter *meter, struct error *error)
{
    mappings_flush(service->session);
    headroom_release(&service->session->headroom);
    const int rc = save(service, meter, error);
    return rc < 0 ? rc : remove_mount(service, false, error);
}

/* Saves unless rescue is NULL. */
int service_stop(struct service *service, const struct meter *meter, struct rescue *rescue,
                 struct error *error)
{
    if (service->target)
        target_defer(service->target, false);
    if (service->save_lock)
        save_lock_depart(service->save_lock);
    if (service->transport.has_housekeeper) {
        writeback_close(service->session);
        mappings_flush(service->session);
    }
    int rc = remove_mount(service, true, error);
    if (service->transport.has_housekeeper)
        writeback_await_writers(service->session);
    if (service->server)
        server_stop(service->server);
    transport_stop(&service->transport);
    if (service->server)
        server_free(service->server);
    if (service->session)
        session_free(service->session);
    /* Before the save, or whoever still uses the mount would wait for it. */
    fd_close(&service->connection);

    const int saved = rescue ? save(service, meter, error) : 0;
    /* Before the lock goes, so that a load which waits for it finds the note. */
    if (saved < 0) {
        rc = saved;
        rescue_begin(rescue, service->target, error);
        rescue_save(rescue, service->fs, meter, error);
    }
    if (service->save_lock)
        save_lock_free(service->save_lock);
    target_close(service->target);
    free(service);
    return rc;
}

void service_discard(struct service *service)
{
    (void)service_stop(service, NULL, NULL, NULL);
}
