#include "fs/job/scratch.h"

#include <errno.h>
#include <ftw.h>
#include <glib.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host/mounts.h"
#include "base/subpath.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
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

/* Inside another `rcufs run`, TMPDIR is a FUSE mount that may shut out root, and so fusermount3. */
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

struct made {
    int rc;
    struct error error;
    char path[PATH_MAX];
};

/* Removes the directory once the parent shuts the channel, or it and all its keepers have ended. */
static _Noreturn void sweep(int channel)
{
    enum {
        ATTEMPTS = 10, /* a mount helper that the parent ran may still be at work */
        PAUSE_MICROSECONDS = 50000,
    };
    process_leave_job();
    const sigset_t ending = process_ending_signals();
    sigprocmask(SIG_BLOCK, &ending, NULL);

    struct made made = {0};
    made.rc = scratch_make(made.path, &made.error);
    (void)send(channel, &made, sizeof made, MSG_NOSIGNAL);
    (void)recv(channel, &(char){0}, 1, 0);
    for (int attempt = 0; made.rc == 0 && attempt < ATTEMPTS; attempt++) {
        if (mounted_clear_dead(made.path, NULL) == 0 && scratch_remove(made.path, NULL) == 0)
            break;
        (void)usleep(PAUSE_MICROSECONDS);
    }
    _exit(0);
}

int scratch_begin(struct scratch *scratch, struct error *error)
{
    if ((scratch->sweeper = process_fork(0, &scratch->channel)) == 0)
        sweep(scratch->channel);
    if (scratch->sweeper < 0)
        return error_system(error, -errno, "cannot make a temporary directory");

    struct made made;
    if (recv(scratch->channel, &made, sizeof made, 0) != sizeof made)
        made.rc = error_set(&made.error, -ECHILD, "cannot make a temporary directory");
    if (made.rc < 0) {
        scratch_end(scratch);
        return error_set(error, made.rc, "%s", made.error.text);
    }
    (void)g_strlcpy(scratch->path, made.path, sizeof scratch->path);
    return 0;
}

void scratch_end(const struct scratch *scratch)
{
    (void)shutdown(scratch->channel, SHUT_WR);
    (void)waitpid(scratch->sweeper, NULL, 0);
    close(scratch->channel);
}

int scratch_try(route_function *route, const struct options *options, struct error *error)
{
    struct scratch scratch;
    int rc = scratch_begin(&scratch, error);
    if (rc < 0)
        return rc;
    rc = route(options, scratch.path, error);
    if (rc >= 0) {
        close(rc);
        rc = route_unmount(scratch.path, true, error);
    }
    scratch_end(&scratch);
    return rc;
}
