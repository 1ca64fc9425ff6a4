#include "dcache/percpu/limbo.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>

#include "dcache/percpu/cpu.h"
#include "dcache/percpu/latch.h"
#include "dcache/percpu/rcu.h"

#ifdef __SANITIZE_THREAD__
char rcu_annotation;
#endif

struct limbo_slot {
    alignas(CPU_LINE) struct latch lock; /* a leaf */
    struct retired *objects;
    atomic_size_t bytes;
};

int limbo_init(struct limbo *limbo, struct pool *pool)
{
    limbo->pool = pool;
    limbo->slots = cpu_slots_new(sizeof *limbo->slots, &limbo->count);
    return limbo->slots ? 0 : -ENOMEM;
}

void limbo_destroy(struct limbo *limbo)
{
    free(limbo->slots);
}

static size_t slot_bytes(const struct limbo_slot *slot)
{
    return atomic_load_explicit(&slot->bytes, memory_order_relaxed);
}

void limbo_retire(struct limbo *limbo, struct retired *object, size_t size)
{
    struct limbo_slot *const slot = &limbo->slots[cpu_slot(limbo->count)];

    latch_lock(&slot->lock);
    *object = (struct retired){slot->objects, size};
    slot->objects = object;
    atomic_store_explicit(&slot->bytes, slot_bytes(slot) + size, memory_order_relaxed);
    latch_unlock(&slot->lock);
}

static void slot_drain(struct limbo *limbo, struct limbo_slot *slot)
{
    latch_lock(&slot->lock);
    struct retired *object = slot->objects;
    slot->objects = NULL;
    atomic_store_explicit(&slot->bytes, 0, memory_order_relaxed);
    latch_unlock(&slot->lock);

    if (object)
        rcu_grace_period();
    while (object) {
        struct retired *const next = object->next;
        pool_free(limbo->pool, object, object->size);
        object = next;
    }
}

void limbo_poll(struct limbo *limbo)
{
    struct limbo_slot *const slot = &limbo->slots[cpu_slot(limbo->count)];
    if (slot_bytes(slot) >= LIMBO_BACKLOG)
        slot_drain(limbo, slot);
}

void limbo_drain(struct limbo *limbo)
{
    for (unsigned i = 0; i < limbo->count; i++)
        slot_drain(limbo, &limbo->slots[i]);
}

size_t limbo_backlog(const struct limbo *limbo)
{
    size_t bytes = 0;
    for (unsigned i = 0; i < limbo->count; i++)
        bytes += slot_bytes(&limbo->slots[i]);
    return bytes;
}
