#include "fs/mount/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "fs/mount/diagnosis.h"

enum {
    MAP_BYTES = 4096, /* the most that the kernel takes */
};

static int write_setting(int process, const char *name, const char *text)
{
    AUTO(fd_close) const int fd = openat(process, name, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;
}

/* Maps to itself every id that the caller's namespace has, which takes privilege. */
static int map_all(int process, const char *name)
{
    FILE *const own = fopen(text_format("/proc/self/%s", name).text, "re");
    if (!own)
        return -errno;

    char map[MAP_BYTES] = "";
    char line[64];
    for (size_t used = 0; used + sizeof line < sizeof map && fgets(line, sizeof line, own);) {
        char *rest;
        const unsigned long first = strtoul(line, &rest, 10);
        (void)strtoul(rest, &rest, 10);
        used += (size_t)snprintf(map + used, sizeof line, "%lu %lu %lu\n", first, first,
                                 strtoul(rest, NULL, 10));
    }
    (void)fclose(own);
    return write_setting(process, name, map);
}

static int map_one(int process, const char *name, unsigned id)
{
    return write_setting(process, name, text_format("%u %u 1\n", id, id).text);
}

/* Root in a container keeps its reach over other users' files only if they are mapped too. */
static int map_ids(int process)
{
    int rc = map_all(process, "uid_map");
    if (rc < 0)
        rc = map_one(process, "uid_map", geteuid());
    if (rc < 0 || map_all(process, "gid_map") == 0)
        return rc;
    rc = write_setting(process, "setgroups", "deny");
    return rc < 0 ? rc : map_one(process, "gid_map", getegid());
}

/* Only a process left outside can map more than one id, so a child does the mapping. */
static int enter(int process, const int channel[2])
{
    const pid_t mapper = fork();
    if (mapper < 0)
        return -errno;
    char go = 0;
    if (mapper == 0) {
        close(channel[0]);
        _exit(read(channel[1], &go, 1) == 1 ? -map_ids(process) : 0);
    }

    const int rc =
        unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 || write(channel[0], &go, 1) < 0 ? -errno : 0;
    (void)shutdown(channel[0], SHUT_WR);
    int status;
    if (waitpid(mapper, &status, 0) < 0)
        return -errno;
    if (rc < 0)
        return rc;
    return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

int namespace_enter(struct error *error)
{
    AUTO(fd_close) const int process = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int channel[2];
    if (process < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) < 0)
        return diagnosis_namespace(-errno, error);
    const int rc = enter(process, channel);
    close(channel[0]);
    close(channel[1]);
    return rc ? diagnosis_namespace(rc, error) : 0;
}

int namespace_isolate(struct error *error)
{
    if (unshare(CLONE_NEWNS) < 0 && namespace_enter(error) < 0)
        return -EPERM;
    /*
     * Not MS_PRIVATE: automounts must still arrive, and a filesystem that is unmounted outside must
     * not stay busy here. A mount that arrives at a covered path goes beneath the cover.
     */
    if (mount("none", "/", NULL, MS_REC | MS_SLAVE, NULL) == 0)
        return 0;
    return diagnosis_propagation(-errno, error);
}

int namespace_shield(const char *path, struct error *error)
{
    const bool may_unmount =
        geteuid() == 0 || prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_SYS_ADMIN, 0, 0) == 1;
    if (!may_unmount || mount("rcufs-shield", path, "tmpfs", MS_RDONLY, "mode=0") == 0)
        return 0;
    return error_system(error, -errno, "cannot mount a tmpfs to protect the files in %s",
                        error_quote(path).text);
}
