#include "base/deferred.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/rcu.h"
#include "base/rwlock.h"

struct deferred_slot {
    alignas(CPU_LINE) struct rwlock lock; /* a leaf */
    struct retired *objects;
    atomic_size_t bytes;
};

int deferred_init(struct deferred *deferred, struct pool *pool)
{
    deferred->pool = pool;
    deferred->slots = cpu_slots_new(sizeof *deferred->slots, &deferred->count);
    LOCKDEP(for (unsigned i = 0; deferred->slots && i < deferred->count; i++)
                rwlock_set_class(&deferred->slots[i].lock, LOCK_LEAF));
    return deferred->slots ? 0 : -ENOMEM;
}

void deferred_destroy(struct deferred *deferred)
{
    free(deferred->slots);
}

static size_t slot_bytes(const struct deferred_slot *slot)
{
    return atomic_load_explicit(&slot->bytes, memory_order_relaxed);
}

void deferred_free(struct deferred *deferred, struct retired *object, size_t size)
{
    struct deferred_slot *const slot = &deferred->slots[cpu_slot(deferred->count)];

    RWLOCK_GUARD(&slot->lock);
    *object = (struct retired){slot->objects, size};
    slot->objects = object;
    atomic_store_explicit(&slot->bytes, slot_bytes(slot) + size, memory_order_relaxed);
}

static void slot_drain(struct deferred *deferred, struct deferred_slot *slot)
{
    rwlock_lock(&slot->lock);
    struct retired *object = slot->objects;
    slot->objects = NULL;
    atomic_store_explicit(&slot->bytes, 0, memory_order_relaxed);
    rwlock_unlock(&slot->lock);

    if (object)
        rcu_grace_period();
    while (object) {
        struct retired *const next = object->next;
        pool_free(deferred->pool, object, object->size);
        object = next;
    }
}

void deferred_poll(struct deferred *deferred)
{
    rcu_assert_may_wait();
    struct deferred_slot *const slot = &deferred->slots[cpu_slot(deferred->count)];
    if (slot_bytes(slot) >= DEFERRED_BACKLOG)
        slot_drain(deferred, slot);
}

void deferred_drain(struct deferred *deferred)
{
    for (unsigned i = 0; i < deferred->count; i++)
        slot_drain(deferred, &deferred->slots[i]);
}

size_t deferred_backlog(const struct deferred *deferred)
{
    size_t bytes = 0;
    for (unsigned i = 0; i < deferred->count; i++)
        bytes += slot_bytes(&deferred->slots[i]);
    return bytes;
}
