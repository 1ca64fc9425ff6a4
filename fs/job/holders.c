#include "fs/job/holders.h"

#include <glob.h>

#include "base/error.h"
#include "base/host/host.h"
#include "base/host/mounts.h"
#include "fs/job/process.h"

#define MOST_NAMED 5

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

void holders_describe(dev_t device, char *out, size_t size)
{
    *out = '\0';
    g_autoptr(GArray) pids = process_list_numbers("/proc");
    for (unsigned i = 0, named = 0; i < pids->len && named <= MOST_NAMED; i++) {
        const pid_t pid = g_array_index(pids, pid_t, i);
        if (!holds(device, pid))
            continue;
        char name[32] = "";
        g_autofree char *path = g_strdup_printf("/proc/%d/comm", pid);
        (void)host_line(path, "", name, sizeof name);
        g_autofree char *item =
            g_strdup_printf("%s%s (pid %d)", named ? ", " : "", error_quote(name).text, pid);
        (void)g_strlcat(out, named++ < MOST_NAMED ? item : " and more", size);
    }
}
