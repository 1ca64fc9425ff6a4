#include "fs/fuse/stranded.h"

#include <dirent.h>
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
    const struct formatted prefix = text_format("/memfd:" NOTIFIER_LABEL "%u ", minor(device));
    for (int fd = 0; fd <= LABEL_FD_MAX; fd++) {
        const struct formatted path = text_format("/proc/%ld/fd/%d", process, fd);
        char label[80] = "";
        if (readlink(path.text, label, sizeof label - 1) > 0 && text_begins(label, prefix.text))
            return strtol(label + strlen(prefix.text), NULL, 10);
    }
    return 0;
}

/* Returns the pid that its parent has in that parent's own namespace, 0 if none, or -1. */
static long parent_of(long process)
{
    char pids[256];
    uint64_t parent;
    if (!host_number(text_format("/proc/%ld/status", process).text, "PPid:", 10, &parent))
        return -1;
    if (!host_line(text_format("/proc/%ld/status", (long)parent).text, "NStgid:", pids,
                   sizeof pids))
        return 0;
    const char *const last = strrchr(pids, '\t');
    return strtol(last ? last : pids, NULL, 10);
}

static bool is_stranded(long process, dev_t device)
{
    const struct formatted path = text_format("/proc/%ld/comm", process);
    char name[32];
    if (!host_line(path.text, "", name, sizeof name) || strcmp(name, NOTIFIER_NAME) != 0)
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
