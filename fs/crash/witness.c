#include "fs/crash/witness.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/cleanup.h"

/* Linux has at most 2^22 process ids. */
#define PID_BITS 22

static _Thread_local struct {
    uint32_t thread;
    struct author author; /* looked up when it is first needed, since an exec changes the name */
} current;

void witness_begin(uint32_t thread)
{
    current.thread = thread;
    current.author = (struct author){0};
}

/* Reads the start of /proc/ID/FILE, which is empty if the process has gone. */
static void read_proc(uint32_t id, const char *file, char *text, size_t size)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%u/%s", id, file);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[MAX(length, 0)] = '\0';
    fd_close(&fd);
}

/* Neither file needs a lock that a process can hold while it waits for a request. */
struct author witness_author(void)
{
    struct author *const author = &current.author;
    if (!current.thread || author->pid)
        return *author;
    char status[256];
    read_proc(current.thread, "status", status, sizeof status);
    const char *const group = strstr(status, "\nTgid:");
    author->pid = group ? (uint32_t)strtoul(group + strlen("\nTgid:"), NULL, 10) : current.thread;
    read_proc(author->pid, "comm", author->name, sizeof author->name);
    author->name[strcspn(author->name, "\n")] = '\0';
    return *author;
}

int witness_read(struct witness *witness, uint64_t ino, uint64_t now)
{
    struct map_slot *const slot = map_at(&witness->reads, ino);
    if (slot && !slot->number)
        slot->number = now << PID_BITS | witness_author().pid;
    return slot ? 0 : -ENOMEM;
}

uint64_t witness_first_read(const struct witness *witness, uint64_t ino, uint32_t *reader)
{
    const uint64_t both = map_number(&witness->reads, ino);
    *reader = both & ((1U << PID_BITS) - 1);
    return both >> PID_BITS;
}
