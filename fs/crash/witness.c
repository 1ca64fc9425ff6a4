#include "fs/crash/witness.h"

#include <errno.h>

#include "base/host/host.h"
#include "base/text.h"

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

/* Neither file needs a lock that a process can hold while it waits for a request. */
struct author witness_author(void)
{
    struct author *const author = &current.author;
    if (!current.thread || author->pid)
        return *author;
    uint64_t process;
    const bool found =
        host_number(text_format("/proc/%u/status", current.thread).text, "Tgid:", 10, &process);
    author->pid = found ? (uint32_t)process : current.thread;
    (void)host_line(text_format("/proc/%u/comm", author->pid).text, "", author->name,
                    sizeof author->name);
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
