#include "fs/job/cover.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/subpath.h"
#include "base/text.h"
#include "fs/control/client_tree.h"
#include "fs/job/process.h"
#include "fs/mount/namespace.h"
#include "fs/mount/path.h"
#include "fs/mount/route.h"

/* A descriptor of a directory that the job will inherit. */
struct inherited {
    int fd;
    char path[PATH_MAX];
};

/* A process has one mount namespace and one working directory, and so at most one cover. */
static struct {
    char path[PATH_MAX];
    char working_directory[PATH_MAX];
    GArray *inherited;
    bool entered; /* the working directory is in the mount */
} cover;

bool cover_is_needed(const char *path)
{
    const int rc = control_check_empty(AT_FDCWD, path);
    return rc && rc != -ENOENT && rc != -ENOTDIR && rc != -ENOTCONN;
}

/* fd may belong to a filesystem that does not answer, so only the kernel's cache is asked. */
static bool is_inherited_directory(int fd)
{
    struct statx found;
    return fcntl(fd, F_GETFD) == 0 &&
           statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &found) == 0 &&
           S_ISDIR(found.stx_mode);
}

static int list_directories(struct error *error)
{
    g_autoptr(GArray) descriptors = process_list_inherited();
    g_array_append_vals(descriptors, ((int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}), 3);
    for (unsigned i = 0; i < descriptors->len; i++) {
        struct inherited each = {.fd = g_array_index(descriptors, int, i)};
        if (!is_inherited_directory(each.fd))
            continue;
        const struct formatted link = text_format("/proc/self/fd/%d", each.fd);
        if (readlink(link.text, each.path, sizeof each.path - 1) < 0)
            return error_system(error, -errno, "cannot tell which directory descriptor %d names",
                                each.fd);
        g_array_append_val(cover.inherited, each);
    }
    return 0;
}

int cover_begin(const char *path, struct error *error)
{
    cover.inherited = g_array_new(false, false, sizeof(struct inherited));
    const struct quoted name = error_quote(path);
    int rc = path_resolve(path, cover.path);
    if (rc < 0)
        return error_system(error, rc, "cannot mount on %s", name.text);
    if (!strcmp(cover.path, "/"))
        return error_set(error, -EINVAL, "cannot mount on %s: it is the root directory", name.text);
    if (!getcwd(cover.working_directory, sizeof cover.working_directory))
        return error_system(error, -errno, "cannot tell whether the working directory is in %s",
                            name.text);
    if ((rc = list_directories(error)) < 0)
        return rc;

    struct error cause;
    if (route_check_device(&cause) < 0)
        return error_set(error, -EPERM, "cannot mount: %s", cause.text);
    if (namespace_isolate(&cause) < 0)
        return error_set(error, -EPERM,
                         "cannot mount over the files in %s: only a private mount namespace keeps "
                         "the job away from them\n  private namespace: %s\n"
                         "    or: mount on an empty directory, and fill that with -o load=",
                         name.text, cause.text);
    return 0;
}

static bool is_same_file(int one, int other)
{
    struct stat a;
    struct stat b;
    return !fstat(one, &a) && !fstat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Opens the same path again in this namespace, under the same number. */
static int reopen(const struct inherited *each)
{
    const int flags = (fcntl(each->fd, F_GETFL) & O_PATH) | O_DIRECTORY | O_CLOEXEC;
    AUTO(fd_close) const int fd = open(each->path, flags);
    if (fd < 0)
        return -errno;
    int rc = path_within(each->path, cover.path) || is_same_file(fd, each->fd) ? 0 : -ESTALE;
    /* This process keeps the original open until it ends, since it may hold the caller's flock. */
    if (!rc && (fcntl(each->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) < 0 || dup2(fd, each->fd) < 0))
        rc = -errno;
    return rc;
}

int cover_move_in(struct error *error)
{
    cover.entered = path_within(cover.working_directory, cover.path);
    if (cover.entered && chdir(cover.working_directory) < 0)
        return error_system(error, -errno,
                            "the mount covers the working directory, and the job cannot enter %s "
                            "in it",
                            error_quote(cover.working_directory).text);
    for (unsigned i = 0; i < cover.inherited->len; i++) {
        const struct inherited *const each = &g_array_index(cover.inherited, struct inherited, i);
        const int rc = reopen(each);
        if (rc < 0)
            return error_system(error, rc,
                                "close descriptor %d, which could lead the job beneath the mount; "
                                "cannot open %s again in its place",
                                each->fd, error_quote(each->path).text);
    }
    return 0;
}

void cover_reenter(void)
{
    if (cover.entered && chdir(cover.working_directory) < 0)
        (void)!chdir(cover.path);
}
