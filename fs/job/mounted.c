#include "fs/job/mounted.h"

#include <errno.h>
#include <glob.h>
#include <sys/vfs.h>

#include "base/host/host.h"
#include "base/host/mounts.h"
#include "base/text.h"
#include "fs/archive/save/output.h"
#include "fs/job/process.h"
#include "fs/job/progress.h"
#include "fs/mount/path.h"
#include "fs/mount/route.h"
#include "fs/mount/save_lock.h"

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

static bool holds(dev_t device, pid_t pid)
{
    g_autofree char *pattern = g_strdup_printf("/proc/%d/{cwd,root,exe,fd/*,map_files/*}", pid);
    glob_t links = {0};
    bool found = false;
    (void)glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; !found && i < links.gl_pathc; i++) {
        struct mounts_place place;
        found = mounts_locate(links.gl_pathv[i], &place) == 0 && place.device == device;
    }
    globfree(&links);
    return found;
}

int mounted_detach(const char *path, dev_t device, bool lazy, struct error *error)
{
    enum {
        TRIES = 10, /* a prefetch helper or `stats --watch` keeps the mount busy for a moment */
        PAUSE_MICROSECONDS = 20000,
        MOST_NAMED = 5,
    };
    int rc = route_unmount(path, lazy, error);
    for (unsigned try = 1; try < TRIES && rc == -EBUSY; try++) {
        usleep(PAUSE_MICROSECONDS);
        rc = route_unmount(path, lazy, error);
    }
    if (rc != -EBUSY)
        return rc;

    g_autoptr(GString) holders = g_string_new("");
    g_autoptr(GArray) pids = process_list_numbers("/proc");
    for (unsigned i = 0, named = 0; i < pids->len && named <= MOST_NAMED; i++) {
        const pid_t pid = g_array_index(pids, pid_t, i);
        if (!holds(device, pid))
            continue;
        char name[32] = "";
        (void)host_line(text_format("/proc/%d/comm", pid).text, "", name, sizeof name);
        if (named++ == MOST_NAMED)
            g_string_append(holders, " and more");
        else
            g_string_append_printf(holders, "%s%s (pid %d)", holders->len ? ", " : "",
                                   error_quote(name).text, pid);
    }
    return error_set(
        error, rc, "cannot unmount %s: it is busy, in use by %s", error_quote(path).text,
        holders->len ? holders->str : "a mount inside it, or a process that is out of sight");
}

static int write_all(void *fd, const void *bytes, size_t length)
{
    return output_emit(*(int *)fd, bytes, length, &(struct progress_meter){0});
}

static int write_archive(void *control, int fd, enum compression compression, struct error *error)
{
    static const struct meaning meanings[] = {{-EBUSY, "a mount hides a part of it"}, {0}};
    struct progress_line line;
    const struct control_request request = {COMMAND_SAVE,
                                            {compression},
                                            .doing = "save the mount",
                                            .meanings = meanings,
                                            .meter = progress_begin(&line, "Saving"),
                                            .sink = &(struct sink){write_all, &fd}};
    line.cancellable = true;
    const int rc = control_ask(control, &request, error);
    progress_end(&line);
    return rc;
}

int mounted_save(struct control *control, const char *mountpoint, const char *file,
                 struct error *error)
{
    struct target *target;
    int rc = save_lock_open_target(file, mountpoint, &target, error);
    if (rc < 0)
        return rc;

    /*
     * A signal cancels the save, and ends this process once the temporary file is gone. A stream
     * has no such file, and a write to it may block for ever, so there signals are unblocked.
     */
    const sigset_t ending = process_ending_signals();
    sigset_t original;
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    sigprocmask(target_is_stream(target) ? SIG_UNBLOCK : SIG_BLOCK, &ending, &original);
    rc = control ? target_replace(target, write_archive, control, error) : 0;
    target_close(target);
    sigprocmask(SIG_SETMASK, &original, NULL);
    return rc;
}
