#include "fs/fuse/headroom.h"

#include <sys/mman.h>

#include "base/thread.h"

#define HEADROOM_MAX ((size_t)16 << 20)
/* Some of what was released stays in use, as a thread's cached stack does. */
#define HEADROOM_MIN (HEADROOM_MAX / 2)
#define INODE_BYTES 512

static uint64_t bulk_of(struct fs *fs)
{
    struct fs_usage usage;
    fs_usage(fs, &usage);
    return usage.used + usage.inodes * INODE_BYTES;
}

bool headroom_reserve(struct headroom *headroom, struct fs *fs)
{
    if (atomic_load_explicit(&headroom->start, memory_order_relaxed))
        return true;

    const uint64_t bulk = bulk_of(fs);
    MUTEX_GUARD(&headroom->lock);
    for (size_t size = HEADROOM_MAX; !headroom->start && size >= HEADROOM_MIN; size /= 2) {
        void *const start =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        headroom->size = size;
        headroom->start = start == MAP_FAILED ? NULL : start;
    }
    /* malloc() may keep the memory of removed files, which can then be used but not reserved. */
    return headroom->start || !headroom->fitted || bulk < headroom->fitted;
}

void headroom_release(struct headroom *headroom, struct fs *fs)
{
    const uint64_t bulk = bulk_of(fs);
    MUTEX_GUARD(&headroom->lock);
    void *const start = atomic_exchange(&headroom->start, NULL);
    if (start) {
        munmap(start, headroom->size);
        headroom->fitted = bulk;
    }
}
