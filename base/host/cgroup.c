#include "base/host/cgroup.h"

#include <glib.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/host/mounts.h"

#define LINE_BYTES (PATH_MAX + 256)
#define UNLIMITED UINT64_MAX
#define FIRST_NAMESPACE_INO 0xEFFFFFFBU /* the kernel's PROC_CGROUP_INIT_INO */

static bool list_has(const char *list, const char *word)
{
    const size_t length = strlen(word);
    for (const char *at = list; (at = strstr(at, word)); at += length) {
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
            return true;
    }
    return false;
}

/* The limit that one cgroup sets, or UNLIMITED. unified means cgroup v2. */
typedef uint64_t limit_reader(const char *directory, bool unified);

struct search {
    const char *controller;
    limit_reader *read;
    const char *group; /* the process's cgroup in one hierarchy */
    bool unified;
    uint64_t limit;
};

/* Applies the limits from the process's cgroup up to the top of one mount of its hierarchy. */
static bool climb_mount(void *context, const struct mounts_entry *entry)
{
    struct search *const search = context;
    if (search->unified
            ? strcmp(entry->type, "cgroup2") != 0
            : strcmp(entry->type, "cgroup") != 0 || !list_has(entry->options, search->controller))
        return false;

    /* A container is often shown only a subtree. */
    const size_t hidden = strcmp(entry->root, "/") == 0 ? 0 : strlen(entry->root);
    if (strncmp(search->group, entry->root, hidden) != 0 ||
        (search->group[hidden] != '/' && search->group[hidden] != '\0'))
        return false;

    char directory[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s%s", entry->path, search->group + hidden) >=
        (int)sizeof directory)
        return false;
    for (;;) {
        const uint64_t limit = search->read(directory, search->unified);
        search->limit = MIN(search->limit, limit);
        char *const slash = strrchr(directory + strlen(entry->path), '/');
        if (!slash)
            return false;
        *slash = '\0';
    }
}

static uint64_t find_tightest(const char *controller, limit_reader *read)
{
    struct search search = {.controller = controller, .read = read, .limit = UNLIMITED};
    FILE *const groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return search.limit;

    char line[LINE_BYTES];
    while (fgets(line, sizeof line, groups)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        const char *const controllers = strsep(&rest, ":");
        search.group = strsep(&rest, "\n");
        if (!search.group)
            continue;
        search.unified = *controllers == '\0';
        if (search.unified || list_has(controllers, controller))
            (void)mounts_each(climb_mount, &search);
    }
    (void)fclose(groups);
    return search.limit;
}

/* A line of positive numbers gives its index'th; "max", -1 and a missing file give UNLIMITED. */
static uint64_t read_value(const char *directory, const char *file, const char *key, unsigned index)
{
    char path[LINE_BYTES];
    char line[64];
    if (snprintf(path, sizeof path, "%s/%s", directory, file) >= (int)sizeof path ||
        !host_line(path, key, line, sizeof line))
        return UNLIMITED;
    char *rest = line;
    long long value = strtoll(rest, &rest, 10);
    while (index-- > 0)
        value = strtoll(rest, &rest, 10);
    return value > 0 ? (uint64_t)value : UNLIMITED;
}

static uint64_t read_memory(const char *directory, bool unified)
{
    if (unified)
        return read_value(directory, "memory.max", "", 0);
    const uint64_t own = read_value(directory, "memory.limit_in_bytes", "", 0);
    /* The hierarchical limit also covers ancestors that no mount shows. */
    const uint64_t inherited =
        read_value(directory, "memory.stat", "hierarchical_memory_limit ", 0);
    return MIN(own, inherited);
}

static uint64_t read_cpus(const char *directory, bool unified)
{
    const uint64_t quota = read_value(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", "", 0);
    if (quota == UNLIMITED)
        return UNLIMITED;
    const uint64_t period = unified ? read_value(directory, "cpu.max", "", 1)
                                    : read_value(directory, "cpu.cfs_period_us", "", 0);
    return period == UNLIMITED ? UNLIMITED : (quota + period - 1) / period;
}

uint64_t cgroup_memory(void)
{
    const uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t limit = find_tightest("memory", read_memory);
    return MIN(ram, limit);
}

unsigned cgroup_cpus(void)
{
    const uint64_t cpus = find_tightest("cpu", read_cpus);
    return cpus > UINT_MAX ? 0 : (unsigned)cpus;
}

/* Gives 0 for a cgroup that the CPU controller schedules as a group. The root is never one. */
static uint64_t read_is_group(const char *directory, bool unified)
{
    char path[LINE_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s", directory, unified ? "cpu.weight" : "release_agent");
    const bool exists = !access(path, F_OK);
    return exists == unified ? 0 : 1;
}

bool cgroup_is_cpu_root(void)
{
    /* In a cgroup namespace any cgroup looks like the root. No cgroup in sight gives UNLIMITED. */
    struct stat space;
    return !stat("/proc/self/ns/cgroup", &space) && space.st_ino == FIRST_NAMESPACE_INO &&
           find_tightest("cpu", read_is_group) == 1;
}
