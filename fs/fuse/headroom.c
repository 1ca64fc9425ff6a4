#include "fs/fuse/headroom.h"

#include <malloc.h>
#include <sys/mman.h>

#include "base/thread.h"

#define STEP_BYTES ((size_t)1 << 20)
#define HEADROOM_MAX (32 * STEP_BYTES)
/* Some of what was released stays in use, as a thread's cached stack does. */
#define HEADROOM_MIN (24 * STEP_BYTES)

/* Context: the lock. */
static bool set_aside(struct headroom *headroom, size_t size)
{
    void *const start =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    headroom->size = size;
    headroom->start = start;
    return true;
}

bool headroom_reserve(struct headroom *headroom)
{
    if (atomic_load_explicit(&headroom->start, memory_order_relaxed))
        return true;

    MUTEX_GUARD(&headroom->lock);
    if (headroom->start || set_aside(headroom, HEADROOM_MAX))
        return true;

    /* What malloc() keeps of removed files counts too, or an empty mount could stay full. */
    const size_t kept = mallinfo2().fordblks;
    for (size_t size = HEADROOM_MAX; size && size + kept >= HEADROOM_MIN; size -= STEP_BYTES)
        if (set_aside(headroom, size))
            return true;
    /* Under a limit that has never had room for it, the mount does without. */
    return kept >= HEADROOM_MIN || !headroom->size;
}

void headroom_release(struct headroom *headroom)
{
    MUTEX_GUARD(&headroom->lock);
    void *const start = atomic_exchange(&headroom->start, NULL);
    if (start)
        munmap(start, headroom->size);
}
