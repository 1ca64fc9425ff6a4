#include "fs/mount/route.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/host/mounts.h"
#include "base/text.h"
#include "fs/mount/diagnosis.h"
#include "fs/mount/helper.h"

#define FUSE_DEVICE makedev(10, 229)

static bool is_refusal(int code)
{
    return code == -EPERM || code == -EACCES || code == -ENOSYS;
}

static int open_device(struct error *error)
{
    const int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    return fd >= 0 ? fd : diagnosis_device(-errno, error);
}

int route_check_device(struct error *error)
{
    const int fd = open_device(error);
    return fd < 0 ? fd : close(fd);
}

int route_by_syscall(const struct options *options, const char *path, struct error *error)
{
    const int connection = open_device(error);
    if (connection < 0)
        return connection;

    char data[sizeof options->contexts + 160];
    (void)snprintf(
        data, sizeof data,
        "fd=%d,rootmode=%o,user_id=%u,group_id=%u,default_permissions,max_read=%u%s%s", connection,
        S_IFDIR, getuid(), getgid(), options->max_read ? options->max_read : UINT_MAX,
        options->allow_other || options->allow_root ? ",allow_other" : "", options->contexts);
    if (mount(options->source, path, MOUNTS_RCUFS_TYPE, options->flags, data) == 0)
        return connection;

    const int code = -errno;
    close(connection);
    if (!is_refusal(code))
        return error_system(error, code, "cannot mount on %s", error_quote(path).text);
    return diagnosis_syscall(code, error);
}

int route_by_helper(const struct options *options, const char *path, struct error *error)
{
    struct error said;
    int connection = helper_mount(options, path, &said);
    if (connection < 0 && diagnosis_helper_is_confined(&said)) {
        /* The profile that Ubuntu 25.04 came with allows no flag but ro, nosuid and nodev. */
        struct options plain = *options;
        plain.flags &= ~(unsigned long)MS_NOATIME;
        connection = helper_mount(&plain, path, &said);
    }
    if (connection >= 0)
        return connection;
    const int rc = diagnosis_helper(connection, &said, error);
    return strstr(said.text, "user_allow_other") ? -EACCES : rc;
}

int route_by_any(const struct options *options, const char *path, struct error *error)
{
    struct error syscall_cause;
    int rc = route_by_syscall(options, path, &syscall_cause);
    if (rc != -EPERM)
        return rc >= 0 ? rc : error_set(error, rc, "%s", syscall_cause.text);

    struct error helper_cause;
    rc = route_by_helper(options, path, &helper_cause);
    if (rc >= 0)
        return rc;
    if (rc == -EACCES)
        return error_set(error, rc, "cannot mount: %s", helper_cause.text);
    if (route_check_device(&syscall_cause) < 0)
        return error_set(error, rc, "cannot mount: %s", syscall_cause.text);
    return error_set(error, rc, "cannot mount by any route\n  mount(2): %s\n  " HELPER_NAME ": %s",
                     syscall_cause.text, helper_cause.text);
}

bool route_is_mounted(int connection)
{
    struct pollfd watched = {.fd = connection};
    return connection >= 0 && TEMP_FAILURE_RETRY(poll(&watched, 1, 0)) == 0;
}

int route_by_descriptor(int fd, struct error *error)
{
    struct stat device;
    if (fstat(fd, &device) == 0 && (!S_ISCHR(device.st_mode) || device.st_rdev != FUSE_DEVICE))
        return error_set(error, -EINVAL, "/dev/fd/%d is not a descriptor of /dev/fuse", fd);
    if (!route_is_mounted(fd))
        return error_set(error, -EINVAL, "/dev/fd/%d is not open, or not mounted yet", fd);
    const int connection = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return connection >= 0 ? connection : error_system(error, -errno, "cannot use /dev/fd/%d", fd);
}

int route_abort(const char *path, dev_t device)
{
    const struct formatted control =
        text_format("/sys/fs/fuse/connections/%u/abort", minor(device));
    const int fd = open(control.text, O_WRONLY | O_CLOEXEC);
    const bool written = fd >= 0 && write(fd, "1", 1) == 1;
    fd_close(&fd);
    /* A forced unmount aborts the connection even if it then finds the mount busy. */
    return written || !umount2(path, UMOUNT_NOFOLLOW | MNT_FORCE) || errno == EBUSY ? 0 : -errno;
}

int route_unmount(const char *path, bool lazy, struct error *error)
{
    if (umount2(path, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0)
        return 0;

    const bool refused = is_refusal(-errno);
    struct error said;
    const int rc = refused ? helper_unmount(path, lazy, &said) : -errno;
    if (rc == 0)
        return 0;
    if (rc == -EBUSY)
        return error_set(error, rc, "cannot unmount %s: it is busy", error_quote(path).text);
    if (!refused)
        return error_system(error, rc, "cannot unmount %s", error_quote(path).text);
    struct error cause;
    (void)diagnosis_helper(rc, &said, &cause);
    return error_set(error, -EPERM, "cannot unmount %s without privilege\n  " HELPER_NAME ": %s",
                     error_quote(path).text, cause.text);
}
