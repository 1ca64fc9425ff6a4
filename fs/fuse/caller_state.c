#include "fs/fuse/caller_state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "base/host/descriptors.h"
#include "base/host/host.h"
#include "base/host/mounts.h"
#include "base/text.h"

/* A thread that has sent its READ may take a moment to fall asleep. */
#define QUICK_LOOKS 16
/* One that cannot go on without its reply is sure to, once it gets a CPU. */
#define PATIENT_LOOKS 4096
#define PAUSE_NS 250000

static bool is_read(long call)
{
    return call == SYS_read || call == SYS_pread64 || call == SYS_readv || call == SYS_preadv ||
           call == SYS_preadv2;
}

/* The system call in which the thread is blocked, or -1. *fd gets its first argument. */
static long blocked_call(pid_t thread, unsigned looks, int *fd)
{
    const struct formatted path = text_format("/proc/%d/syscall", thread);
    char line[64];
    for (unsigned look = 0; look < looks && host_line(path.text, "", line, sizeof line); look++) {
        if (!text_begins(line, "running")) {
            char *arguments;
            const long call = strtol(line, &arguments, 10);
            *fd = (int)(strtoul(arguments, NULL, 16) & INT_MAX);
            return call;
        }
        if (look < QUICK_LOOKS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
    return -1;
}

int caller_state_descriptor(pid_t thread)
{
    int fd = -1;
    return is_read(blocked_call(thread, QUICK_LOOKS, &fd)) ? fd : -1;
}

/*
 * This sends no request. It cannot be the last to let go of the filesystem either, since the thread
 * keeps its file until it has its reply.
 */
static bool is_elsewhere(pid_t thread, int fd, dev_t device)
{
    struct mounts_place place;
    return device && !mounts_locate(text_format("/proc/%d/fd/%d", thread, fd).text, &place) &&
           place.device != device;
}

static bool is_reading(pid_t thread, const struct file_span *span)
{
    const int fd = caller_state_descriptor(thread);
    const struct formatted path = text_format("/proc/%d/fdinfo/%d", thread, fd);
    uint64_t found;
    return fd >= 0 && host_number(path.text, "ino:", 10, &found) && found == span->ino &&
           !is_elsewhere(thread, fd, span->device);
}

struct access_search {
    dev_t device;
    bool found; /* a descriptor for the file, of either kind */
};

static bool is_for_writing(void *context, pid_t thread, unsigned fd)
{
    struct access_search *const search = context;
    uint64_t flags;
    if (!host_number(text_format("/proc/%d/fdinfo/%u", thread, fd).text, "flags:", 8, &flags) ||
        is_elsewhere(thread, (int)fd, search->device))
        return false;
    search->found = true;
    return (flags & O_ACCMODE) != O_RDONLY;
}

bool caller_state_only_reads(pid_t thread, dev_t device, uint64_t ino)
{
    int fd;
    const long call = blocked_call(thread, PATIENT_LOOKS, &fd);
    if (is_read(call) || call == SYS_lseek)
        return true;

    struct access_search search = {.device = device};
    return !descriptors_of(thread, ino, is_for_writing, &search) && search.found;
}

/* A line reads "first-end rw-s offset major:minor ino path", in hexadecimal but for ino. */
static bool maps_for_writing(const char *line, const struct file_span *span)
{
    char *at;
    const uint64_t first = strtoull(line, &at, 16);
    const uint64_t length = *at ? strtoull(at + 1, &at, 16) - first : 0;
    if (strlen(at) < strlen(" rw-s") || at[2] != 'w' || at[4] != 's')
        return false;

    const uint64_t offset = strtoull(at + strlen(" rw-s"), &at, 16);
    const unsigned major = (unsigned)strtoul(at, &at, 16);
    const unsigned minor = *at ? (unsigned)strtoul(at + 1, &at, 16) : 0;
    return strtoull(at, NULL, 10) == span->ino &&
           (!span->device || makedev(major, minor) == span->device) && offset < span->end &&
           span->start < offset + length;
}

int caller_state_may_store(pid_t thread, const struct file_span *span)
{
    FILE *const maps = fopen(text_format("/proc/%d/maps", thread).text, "re");
    if (!maps)
        return -errno;

    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getline(&line, &capacity, maps) > 0)
        found = maps_for_writing(line, span);
    const int rc = found ? !is_reading(thread, span) : feof(maps) ? 0 : -EIO;
    free(line);
    (void)fclose(maps);
    return rc;
}
