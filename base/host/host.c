#include "base/host/host.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/thread.h"

bool host_line(const char *path, const char *prefix, char *out, size_t size)
{
    FILE *const file = fopen(path, "re");
    if (!file)
        return false;

    const size_t skip = strlen(prefix);
    char line[1024];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, skip) == 0;
    (void)fclose(file);
    if (found)
        (void)snprintf(out, size, "%.*s", (int)strcspn(line + skip, "\n"), line + skip);
    return found;
}

static bool parse_number(const char *text, int base, uint64_t *out)
{
    char *end;
    *out = strtoull(text, &end, base);
    return end != text;
}

bool host_number(const char *path, const char *prefix, int base, uint64_t *out)
{
    char text[32];
    return host_line(path, prefix, text, sizeof text) && parse_number(text, base, out);
}

int host_is_blocked(pid_t thread)
{
    char state[16];
    if (!host_line(text_format("/proc/%d/status", thread).text, "State:", state, sizeof state))
        return -1;
    return state[strspn(state, " \t")] == 'D';
}

bool host_proc_is_ours(void)
{
    /* The line has a number for each namespace, from that of /proc down to this process's. */
    char numbers[32];
    if (host_line("/proc/self/status", "NSpid:\t", numbers, sizeof numbers))
        return !strchr(numbers, '\t');
    return !access("/proc/self/status", R_OK); /* a kernel without PID namespaces */
}

uint32_t host_pid_namespace(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) ? 0 : (uint32_t) namespace.st_ino;
}

uint32_t host_umask(void)
{
    uint64_t mask;
    return host_number("/proc/self/status", "Umask:", 8, &mask) ? (uint32_t)mask : 022;
}

uint64_t host_random(void)
{
    uint64_t number = thread_clock();
    (void)!getrandom(&number, sizeof number, GRND_NONBLOCK);
    return number;
}

bool host_may_administer(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

bool host_is_gvisor(void)
{
    /* Newer releases name themselves. Older ones are known by their made-up date. */
    char version[256];
    return host_line("/proc/version", "", version, sizeof version) &&
           (strstr(version, "-gvisor") || strstr(version, "#1 SMP Sun Jan 10 15:06:54 PST 2016"));
}

long host_field(const char *path, unsigned spaces)
{
    char text[1024] = "";
    AUTO(fd_close) const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    (void)!read(fd, text, sizeof text - 1);

    const char *const name_end = strrchr(text, ')');
    const char *at = name_end ? name_end : text;
    for (; at && spaces; spaces--)
        at = strchr(at + 1, ' ');
    return at ? strtol(at, NULL, 10) : -1;
}

bool host_find_id(const char *database, const char *name, uint64_t *out)
{
    char rest[256];
    if (strlen(name) > LOGIN_NAME_MAX ||
        !host_line(database, text_format("%s:", name).text, rest, sizeof rest))
        return false;
    const char *const password_end = strchr(rest, ':');
    return password_end && parse_number(password_end + 1, 10, out);
}
