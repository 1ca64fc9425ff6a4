#include "fs/data/pages.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <urcu/list.h>

#include "base/cpu.h"
#include "base/rwlock.h"
#include "base/thread.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

#define CHUNK_BYTES ((size_t)2 << 20)
#define CHUNK_PAGES 512U
#define CHUNK_WORDS (CHUNK_PAGES / 64)
#define CHUNK_USABLE (CHUNK_PAGES - 1)
#define SMALL_RUN_MAX 64

/* The header of a 2 MiB mapping, stored in its first page. */
struct chunk {
    struct arena *arena;
    struct cds_list_head open, untrimmed; /* each points at itself when off its list */
    unsigned available;
    uint64_t free[CHUNK_WORDS];
};

struct arena {
    alignas(CPU_LINE) struct rwlock lock;
    struct cds_list_head open;      /* chunks with a free page; empty ones last */
    struct cds_list_head untrimmed; /* chunks whose free pages may be resident */
    unsigned empty;
    _Atomic uint64_t available; /* free pages; read without the lock as a hint */
    uint64_t chunks;
};

int pages_init(struct pages *pages, size_t keep)
{
    pages->arenas = cpu_slots_new(sizeof *pages->arenas, &pages->count);
    if (!pages->arenas)
        return -ENOMEM;
    pages->keep = (unsigned)(keep / CHUNK_BYTES / pages->count) + 1;
    for (unsigned i = 0; i < pages->count; i++) {
        CDS_INIT_LIST_HEAD(&pages->arenas[i].open);
        CDS_INIT_LIST_HEAD(&pages->arenas[i].untrimmed);
        rwlock_set_class(&pages->arenas[i].lock, LOCK_LEAF);
    }
    return 0;
}

uint64_t pages_destroy(struct pages *pages)
{
    pages_trim(pages);
    uint64_t leaked = 0;
    for (unsigned i = 0; i < pages->count; i++)
        leaked += pages->arenas[i].chunks * CHUNK_USABLE - pages->arenas[i].available;
    free(pages->arenas);
    return leaked;
}

static void add_available(struct arena *arena, int64_t change)
{
    const uint64_t available = atomic_load_explicit(&arena->available, memory_order_relaxed);
    atomic_store_explicit(&arena->available, available + (uint64_t)change, memory_order_relaxed);
}

/*
 * A huge page is usually four times cheaper to fault in than 512 small ones. It is four times
 * dearer in a virtual machine that returns free huge pages to its host, so this times both.
 */
static void fault_in(struct pages *pages, char *start)
{
    const bool huge = pages->small_cost && pages->small_left <= 0;
    const uint64_t before = thread_read_clock(CLOCK_THREAD_CPUTIME_ID);
    madvise(start, CHUNK_BYTES, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    if (madvise(start, CHUNK_BYTES, MADV_POPULATE_WRITE) && errno == EINVAL) {
        /* Before Linux 5.14 there is nothing to time. */
        madvise(start, CHUNK_BYTES, MADV_HUGEPAGE);
        return;
    }

    const uint64_t cost = thread_read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
    if (!huge) {
        pages->small_cost = pages->small_cost ? (3 * pages->small_cost + cost) / 4 : cost;
        pages->small_left--;
    } else if (cost <= pages->small_cost) {
        pages->small_run = 0;
    } else {
        const int run = MIN(4 * pages->small_run + 4, SMALL_RUN_MAX);
        pages->small_run = run;
        pages->small_left = run;
    }
}

static bool arena_grow(struct pages *pages, struct arena *arena)
{
    char *const wide =
        mmap(NULL, 2 * CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return false;

    /* The higher aligned half adjoins the previous mapping, so that the kernel merges the two. */
    const size_t before = CHUNK_BYTES - (uintptr_t)wide % CHUNK_BYTES;
    char *const start = wide + before;
    munmap(wide, before);
    if (before < CHUNK_BYTES)
        munmap(start + CHUNK_BYTES, CHUNK_BYTES - before);
    fault_in(pages, start);

    struct chunk *const chunk = (struct chunk *)start;
    chunk->arena = arena;
    chunk->available = CHUNK_USABLE;
    for (unsigned i = 0; i < CHUNK_WORDS; i++)
        chunk->free[i] = i ? UINT64_MAX : UINT64_MAX << 1;

    RWLOCK_GUARD(&arena->lock);
    cds_list_add_tail(&chunk->open, &arena->open);
    cds_list_add_tail(&chunk->untrimmed, &arena->untrimmed);
    arena->empty++;
    arena->chunks++;
    add_available(arena, CHUNK_USABLE);
    return true;
}

/* Context: the arena's lock; the chunk is empty. The caller unmaps it. */
static void chunk_detach(struct chunk *chunk)
{
    rwlock_assert_held(&chunk->arena->lock);
    cds_list_del(&chunk->open);
    cds_list_del(&chunk->untrimmed);
    chunk->arena->empty--;
    chunk->arena->chunks--;
    add_available(chunk->arena, -(int64_t)CHUNK_USABLE);
}

static void chunk_unmap(struct chunk *chunk)
{
    ASAN_UNPOISON_MEMORY_REGION(chunk, CHUNK_BYTES);
    /* Splitting a mapping fails at the limit on their number; the memory still goes. */
    if (munmap(chunk, CHUNK_BYTES))
        madvise(chunk, CHUNK_BYTES, MADV_DONTNEED);
}

static unsigned arena_take(struct arena *arena, char **out, unsigned count)
{
    if (!atomic_load_explicit(&arena->available, memory_order_relaxed))
        return 0;

    unsigned got = 0;
    RWLOCK_GUARD(&arena->lock);
    while (got < count && !cds_list_empty(&arena->open)) {
        struct chunk *const chunk = cds_list_entry(arena->open.next, struct chunk, open);
        arena->empty -= chunk->available == CHUNK_USABLE;
        for (size_t i = 0; i < CHUNK_WORDS && got < count; i++) {
            for (; chunk->free[i] && got < count; chunk->free[i] &= chunk->free[i] - 1) {
                const size_t page = i * 64 + (size_t)__builtin_ctzll(chunk->free[i]);
                out[got++] = (char *)chunk + page * PAGE_BYTES;
                ASAN_UNPOISON_MEMORY_REGION(out[got - 1], PAGE_BYTES);
                chunk->available--;
            }
        }
        if (!chunk->available)
            cds_list_del_init(&chunk->open);
    }
    add_available(arena, -(int64_t)got);
    return got;
}

bool pages_alloc(struct pages *pages, char **out, unsigned count)
{
    const unsigned home = cpu_slot(pages->count);
    unsigned got = 0;
    do {
        for (unsigned i = 0; i < pages->count && got < count; i++)
            got +=
                arena_take(&pages->arenas[(home + i) & (pages->count - 1)], out + got, count - got);
        if (got == count)
            return true;
    } while (arena_grow(pages, &pages->arenas[home]));

    pages_free(pages, out, got);
    return false;
}

void pages_prepare(struct pages *pages, unsigned count)
{
    uint64_t available = 0;
    for (unsigned i = 0; i < pages->count; i++)
        available += atomic_load_explicit(&pages->arenas[i].available, memory_order_relaxed);
    if (available < count)
        (void)arena_grow(pages, &pages->arenas[cpu_slot(pages->count)]);
}

static struct chunk *chunk_of(char *page)
{
    return (struct chunk *)(page - (uintptr_t)page % CHUNK_BYTES);
}

void pages_free(struct pages *pages, char *const *list, unsigned count)
{
    for (unsigned i = 0; i < count;) {
        struct chunk *const chunk = chunk_of(list[i]);
        struct arena *const arena = chunk->arena;

        rwlock_lock(&arena->lock);
        if (!chunk->available)
            cds_list_add(&chunk->open, &arena->open);
        if (cds_list_empty(&chunk->untrimmed))
            cds_list_add_tail(&chunk->untrimmed, &arena->untrimmed);
        for (; i < count && chunk_of(list[i]) == chunk; i++) {
            const size_t page = (size_t)(list[i] - (char *)chunk) / PAGE_BYTES;
            ASAN_POISON_MEMORY_REGION(list[i], PAGE_BYTES);
            chunk->free[page / 64] |= UINT64_C(1) << page % 64;
            chunk->available++;
            add_available(arena, 1);
        }
        bool surplus = false;
        if (chunk->available == CHUNK_USABLE) {
            cds_list_del(&chunk->open);
            cds_list_add_tail(&chunk->open, &arena->open);
            surplus = ++arena->empty > pages->keep;
        }
        if (surplus)
            chunk_detach(chunk);
        rwlock_unlock(&arena->lock);
        if (surplus)
            chunk_unmap(chunk);
    }
}

static bool is_free(const struct chunk *chunk, size_t page)
{
    return page < CHUNK_PAGES && chunk->free[page / 64] >> page % 64 & 1;
}

static void chunk_trim(struct chunk *chunk)
{
    rwlock_assert_held(&chunk->arena->lock);
    /* Otherwise the kernel would make the chunk a huge page again, and refill the freed pages. */
    if (chunk->available)
        madvise(chunk, CHUNK_BYTES, MADV_NOHUGEPAGE);

    const size_t grain = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t page = 1; page < CHUNK_PAGES; page++) {
        const size_t start = (page * PAGE_BYTES + grain - 1) / grain * grain;
        while (is_free(chunk, page))
            page++;
        const size_t end = page * PAGE_BYTES / grain * grain;
        if (start < end)
            madvise((char *)chunk + start, end - start, MADV_DONTNEED);
    }
}

/* Trims one chunk, so that the lock is never held for long. Returns false if none was left. */
static bool arena_trim(struct arena *arena)
{
    rwlock_lock(&arena->lock);
    struct chunk *const chunk =
        cds_list_empty(&arena->untrimmed)
            ? NULL
            : cds_list_entry(arena->untrimmed.next, struct chunk, untrimmed);
    const bool empty = chunk && chunk->available == CHUNK_USABLE;
    if (empty) {
        chunk_detach(chunk);
    } else if (chunk) {
        cds_list_del_init(&chunk->untrimmed);
        chunk_trim(chunk);
    }
    rwlock_unlock(&arena->lock);
    if (empty)
        chunk_unmap(chunk);
    return chunk != NULL;
}

void pages_trim(struct pages *pages)
{
    for (unsigned i = 0; i < pages->count; i++) {
        struct arena *const arena = &pages->arenas[i];
        rwlock_lock(&arena->lock);
        uint64_t left = arena->chunks;
        rwlock_unlock(&arena->lock);
        while (left && arena_trim(arena))
            left--;
    }
}
