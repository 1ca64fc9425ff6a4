#include "fs/mount/helper.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/text.h"

static bool find_in(const char *directories, char out[PATH_MAX])
{
    while (directories && *directories) {
        const size_t length = strcspn(directories, ":");
        if (*directories == '/' &&
            snprintf(out, PATH_MAX, "%.*s/" HELPER_NAME, (int)length, directories) < PATH_MAX &&
            access(out, X_OK) == 0)
            return true;
        directories += length + (directories[length] == ':');
    }
    return false;
}

bool helper_find(char out[PATH_MAX])
{
    /* The system's comes first: a copy in a toolchain on PATH is never set-user-id. */
    return find_in("/usr/bin:/bin:/run/wrappers/bin", out) || find_in(secure_getenv("PATH"), out) ||
           find_in("/usr/local/bin", out);
}

bool helper_can_unmount(void)
{
    return geteuid() == 0 || access("/etc/mtab", F_OK) == 0;
}

/* One line of what the helper wrote. It repeats the mount point, which may hold any byte. */
static void read_complaint(int output, struct error *said)
{
    const ssize_t length = pread(output, said->text, sizeof said->text - 1, 0);
    size_t end = length > 0 ? (size_t)length : 0;
    while (end > 0 && said->text[end - 1] == '\n')
        end--;
    said->text[end] = '\0';

    for (char *at = said->text; *at;) {
        const size_t width = text_printable(at);
        if (!width)
            *at = *at == '\n' ? ' ' : '?';
        at += width ? width : 1;
    }
    const size_t prefix = strlen(HELPER_NAME ": ");
    if (strncmp(said->text, HELPER_NAME ": ", prefix) == 0)
        memmove(said->text, said->text + prefix, end - prefix + 1);
}

/* The helper gets channel, unless it is -1, as its standard input. */
static int spawn(const char *program, const char *const arguments[], int channel, int output,
                 pid_t *pid)
{
    static const char *const environment[] = {"_FUSE_COMMFD=0", "LC_ALL=C", NULL};
    posix_spawn_file_actions_t actions;
    int rc = posix_spawn_file_actions_init(&actions);
    if (rc)
        return -rc;

    if (channel >= 0)
        rc = posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
    if (!rc)
        rc = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!rc)
        rc = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!rc)
        rc = posix_spawn(pid, program, &actions, NULL, (char *const *)arguments,
                         (char *const *)environment);
    (void)posix_spawn_file_actions_destroy(&actions);
    return -rc;
}

static int run(const char *const arguments[], int channel, struct error *said)
{
    char program[PATH_MAX];
    if (!helper_find(program))
        return error_set(said, -ENOENT, "it is not installed");

    AUTO(fd_close) const int output = memfd_create(HELPER_NAME, MFD_CLOEXEC);
    pid_t pid = 0;
    const int rc = output < 0 ? -errno : spawn(program, arguments, channel, output, &pid);
    if (rc < 0) {
        (void)error_system(said, rc, "cannot run %s", error_quote(program).text);
        return -EPERM;
    }

    int status = 0;
    const bool reaped = TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) >= 0;
    read_complaint(output, said);
    /* A program that uses the library may reap its children itself. Silence is then success. */
    return (reaped ? status != 0 : *said->text != '\0') ? -EPERM : 0;
}

int helper_receive(int channel)
{
    char byte;
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct msghdr message = {
        .msg_iov = &(struct iovec){&byte, 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    if (recvmsg(channel, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0)
        return -1;
    const struct cmsghdr *const header = CMSG_FIRSTHDR(&message);
    int fd = -1;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}

enum {
    LIST_BYTES = 1024, /* every flag, and a source of which every byte is escaped */
};

static void format_options(const struct options *options, char list[LIST_BYTES])
{
    static const struct {
        unsigned long flag;
        const char *set, *clear;
    } words[] = {
        {MS_RDONLY, "ro,", "rw,"},     {MS_NOSUID, "nosuid,", "suid,"},
        {MS_NODEV, "nodev,", "dev,"},  {MS_NOEXEC, "noexec,", ""},
        {MS_SYNCHRONOUS, "sync,", ""}, {MS_DIRSYNC, "dirsync,", ""},
        {MS_NOATIME, "noatime,", ""},  {MS_NOSYMFOLLOW, "nosymfollow,", ""},
    };
    char *at = list;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        at = stpcpy(at, options->flags & words[i].flag ? words[i].set : words[i].clear);
    if (options->allow_other || options->allow_root)
        at = stpcpy(at, "allow_other,");
    if (options->max_read)
        at += snprintf(at, 32, "max_read=%u,", options->max_read);
    at = stpcpy(at, "default_permissions,subtype=rcufs,fsname=");
    for (const char *from = options->source; *from; from++) {
        if (*from == ',' || *from == '\\')
            *at++ = '\\';
        *at++ = *from;
    }
    *at = '\0';
}

int helper_mount(const struct options *options, const char *path, struct error *said)
{
    if (*options->contexts)
        return error_set(said, -EINVAL, "it cannot set an SELinux context");
    char program[PATH_MAX];
    if (options->transient && !helper_can_unmount() && helper_find(program))
        return error_set(said, -EPERM, "it could not unmount again without /etc/mtab");
    char list[LIST_BYTES];
    format_options(options, list);

    int channel[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) < 0)
        return error_system(said, -errno, "cannot make a socket for it");
    const int rc =
        run((const char *[]){HELPER_NAME, "-o", list, "--", path, NULL}, channel[1], said);
    const int connection = helper_receive(channel[0]);
    close(channel[0]);
    close(channel[1]);

    if (connection >= 0)
        return connection;
    return rc < 0 ? rc : error_set(said, -EPERM, "it passed no descriptor back");
}

int helper_unmount(const char *path, bool lazy, struct error *said)
{
    const int rc =
        run((const char *[]){HELPER_NAME, lazy ? "-uz" : "-u", "--", path, NULL}, -1, said);
    return rc == -EPERM && strstr(said->text, ": Device or resource busy") ? -EBUSY : rc;
}
