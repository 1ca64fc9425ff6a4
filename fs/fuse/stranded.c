#include "fs/fuse/stranded.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/text.h"
#include "fs/fuse/notifier.h"

/* A notifier has two descriptors besides its label, which takes the lowest number that is free. */
#define LABEL_FD_MAX 2

/* Returns the pid that the notifier's daemon had in its own namespace, or 0. */
static long daemon_of(long process, dev_t device)
{
    char prefix[48];
    (void)snprintf(prefix, sizeof prefix, "/memfd:" NOTIFIER_LABEL "%u ", minor(device));
    for (int fd = 0; fd <= LABEL_FD_MAX; fd++) {
        char path[48];
        char label[80] = "";
        (void)snprintf(path, sizeof path, "/proc/%ld/fd/%d", process, fd);
        if (readlink(path, label, sizeof label - 1) > 0 && text_begins(label, prefix))
            return strtol(label + strlen(prefix), NULL, 10);
    }
    return 0;
}

/* Returns the pid that its parent has in that parent's own namespace, 0 if none, or -1. */
static long parent_of(long process)
{
    char path[48];
    char pids[256];
    uint64_t parent;
    (void)snprintf(path, sizeof path, "/proc/%ld/status", process);
    if (!host_number(path, "PPid:", 10, &parent))
        return -1;
    (void)snprintf(path, sizeof path, "/proc/%ld/status", (long)parent);
    if (!host_line(path, "NStgid:", pids, sizeof pids))
        return 0;
    const char *const last = strrchr(pids, '\t');
    return strtol(last ? last : pids, NULL, 10);
}

static bool is_stranded(long process, dev_t device)
{
    char path[48];
    char name[32];
    (void)snprintf(path, sizeof path, "/proc/%ld/comm", process);
    if (!host_line(path, "", name, sizeof name) || strcmp(name, NOTIFIER_NAME) != 0)
        return false;
    const long daemon = daemon_of(process, device);
    const long parent = parent_of(process);
    return daemon && parent >= 0 && parent != daemon;
}

bool stranded_notifier_exists(dev_t device)
{
    DIR *const processes = opendir("/proc");
    bool found = false;
    for (const struct dirent *entry; processes && !found && (entry = readdir(processes));) {
        const long process = strtol(entry->d_name, NULL, 10);
        found = process > 0 && is_stranded(process, device);
    }
    if (processes)
        closedir(processes);
    return found;
}
