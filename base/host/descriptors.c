#include "base/host/descriptors.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>

#include "base/host/host.h"
#include "base/text.h"

/* Returns the next name that is a number, or -1. */
static long next_number(DIR *directory)
{
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (isdigit((unsigned char)*entry->d_name))
            return strtol(entry->d_name, NULL, 10);
    return -1;
}

bool descriptors_of(pid_t process, uint64_t ino, descriptors_visitor *visit, void *context)
{
    DIR *const descriptors = opendir(text_format("/proc/%d/fdinfo", process).text);
    if (!descriptors)
        return false;
    bool stopped = false;
    for (long fd; !stopped && (fd = next_number(descriptors)) >= 0;) {
        const struct formatted path = text_format("/proc/%d/fdinfo/%ld", process, fd);
        uint64_t its;
        stopped = host_number(path.text, "ino:", 10, &its) && its == ino &&
                  visit(context, process, (unsigned)fd);
    }
    closedir(descriptors);
    return stopped;
}

bool descriptors_of_all(uint64_t ino, descriptors_visitor *visit, void *context)
{
    DIR *const processes = opendir("/proc");
    if (!processes)
        return false;
    bool stopped = false;
    for (long process; !stopped && (process = next_number(processes)) >= 0;)
        stopped = descriptors_of((pid_t)process, ino, visit, context);
    closedir(processes);
    return stopped;
}
