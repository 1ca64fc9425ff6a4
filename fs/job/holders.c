#include "fs/job/holders.h"

#include <dirent.h>
#include <glib.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/host/host.h"
#include "base/host/mounts.h"

enum {
    MOST_NAMED = 5,
    PATH_BYTES = 64 + NAME_MAX,
};

static bool link_is_on(dev_t device, const char *directory, const char *name)
{
    char path[2 * PATH_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s", directory, name);
    struct mounts_place place;
    return mounts_locate(path, &place) == 0 && place.device == device;
}

static bool any_link_is_on(dev_t device, const char *process, const char *table)
{
    char directory[PATH_BYTES];
    (void)snprintf(directory, sizeof directory, "%.32s/%s", process, table);
    DIR *const links = opendir(directory);
    if (!links)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(links));)
        found = link_is_on(device, directory, entry->d_name);
    closedir(links);
    return found;
}

static bool holds(dev_t device, const char *process)
{
    return link_is_on(device, process, "cwd") || link_is_on(device, process, "root") ||
           link_is_on(device, process, "exe") || any_link_is_on(device, process, "fd") ||
           any_link_is_on(device, process, "map_files");
}

void holders_describe(dev_t device, char *out, size_t size)
{
    *out = '\0';
    DIR *const processes = opendir("/proc");
    if (!processes)
        return;

    unsigned named = 0;
    for (const struct dirent *entry; named <= MOST_NAMED && (entry = readdir(processes));) {
        const long pid = strtol(entry->d_name, NULL, 10);
        char path[PATH_BYTES];
        (void)snprintf(path, sizeof path, "/proc/%ld", pid);
        if (pid <= 0 || !holds(device, path))
            continue;

        char name[32] = "";
        (void)g_strlcat(path, "/comm", sizeof path);
        (void)host_line(path, "", name, sizeof name);
        char item[sizeof(struct quoted) + 40];
        (void)snprintf(item, sizeof item, "%s%s (pid %ld)", named ? ", " : "",
                       error_quote(name).text, pid);
        (void)g_strlcat(out, named++ < MOST_NAMED ? item : " and more", size);
    }
    closedir(processes);
}
