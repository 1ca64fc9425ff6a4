#include "base/pool.h"

#include <errno.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/cpu.h"

/* A cache would hide a use after free from the address sanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define CLASSES 1
#else
#define CLASSES 33
#endif

struct free_object {
    struct free_object *next;
};

struct pool_slot {
    alignas(CPU_LINE) atomic_bool taken; /* protects all but bypassed */
    _Atomic uint64_t bypassed;           /* objects counted without taking the slot */
    uint64_t live;
    size_t cached;
    struct free_object *free_lists[CLASSES];
};

/* Classes are 8, 24, 40... bytes: the sizes that fill glibc's chunks exactly. */
static size_t class_of(size_t size)
{
    return (size + 7) / 16;
}

static size_t class_size(size_t class)
{
    return class * 16 + 8;
}

static bool slot_take(struct pool_slot *slot)
{
    return !atomic_exchange_explicit(&slot->taken, true, memory_order_acquire);
}

static void slot_leave(struct pool_slot *slot)
{
    atomic_store_explicit(&slot->taken, false, memory_order_release);
}

int pool_init(struct pool *pool)
{
    pool->slots = cpu_slots_new(sizeof *pool->slots, &pool->count);
    return pool->slots ? 0 : -ENOMEM;
}

void pool_destroy(struct pool *pool)
{
    pool_trim(pool);
    free(pool->slots);
}

void *pool_alloc(struct pool *pool, size_t size)
{
    struct pool_slot *const slot = &pool->slots[cpu_slot(pool->count)];
    const size_t class = class_of(size);

    if (class < CLASSES && slot_take(slot)) {
        struct free_object *const cached = slot->free_lists[class];
        if (cached) {
            slot->free_lists[class] = cached->next;
            slot->cached -= class_size(class);
            slot->live++;
        }
        slot_leave(slot);
        if (cached)
            return cached;
    }
    void *const object = malloc(class < CLASSES ? class_size(class) : size);
    if (object)
        atomic_fetch_add_explicit(&slot->bypassed, 1, memory_order_relaxed);
    return object;
}

void pool_free(struct pool *pool, void *object, size_t size)
{
    if (!object)
        return;

    struct pool_slot *const slot = &pool->slots[cpu_slot(pool->count)];
    const size_t class = class_of(size);

    if (class < CLASSES && slot_take(slot)) {
        const bool room = slot->cached + class_size(class) <= POOL_CACHE_MAX;
        if (room) {
            struct free_object *const cached = object;
            cached->next = slot->free_lists[class];
            slot->free_lists[class] = cached;
            slot->cached += class_size(class);
            slot->live--;
        }
        slot_leave(slot);
        if (room)
            return;
    }
    atomic_fetch_sub_explicit(&slot->bypassed, 1, memory_order_relaxed);
    free(object);
}

void pool_trim(struct pool *pool)
{
    for (unsigned i = 0; i < pool->count; i++) {
        struct pool_slot *const slot = &pool->slots[i];
        if (!slot_take(slot))
            continue;
        for (size_t class = 0; class < CLASSES; class ++) {
            while (slot->free_lists[class]) {
                struct free_object *const cached = slot->free_lists[class];
                slot->free_lists[class] = cached->next;
                free(cached);
            }
        }
        slot->cached = 0;
        slot_leave(slot);
    }
}

uint64_t pool_live(const struct pool *pool)
{
    uint64_t live = 0;
    for (unsigned i = 0; i < pool->count; i++)
        live += pool->slots[i].live + atomic_load(&pool->slots[i].bypassed);
    return live;
}

size_t pool_cached(const struct pool *pool)
{
    size_t cached = 0;
    for (unsigned i = 0; i < pool->count; i++)
        cached += pool->slots[i].cached;
    return cached;
}
