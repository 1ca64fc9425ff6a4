#include "base/counter.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/cpu.h"

struct counter_slot {
    alignas(CPU_LINE) _Atomic uint64_t credit;
    atomic_bool rising; /* use may be at a new peak: the next release measures it first */
};

/* Allocated separately, so that its stores do not dirty the line that every operation reads. */
struct counter_total {
    alignas(CPU_LINE) struct rwlock lock;
    _Atomic uint64_t granted; /* use, and every slot's credit */
    uint64_t limit, peak;
    bool rising; /* every slot's flag is set */
};

int counter_init(struct counter *counter, uint64_t limit, uint64_t batch)
{
    *counter = (struct counter){.batch = batch};
    counter->slots = cpu_slots_new(sizeof *counter->slots, &counter->count);
    counter->total = aligned_alloc(CPU_LINE, sizeof *counter->total);
    if (!counter->slots || !counter->total)
        return -ENOMEM;
    *counter->total = (struct counter_total){.limit = limit};
    rwlock_set_class(&counter->total->lock, LOCK_LEAF);
    return 0;
}

void counter_destroy(struct counter *counter)
{
    free(counter->slots);
    free(counter->total);
}

static void recall_credit(struct counter *counter)
{
    rwlock_assert_held(&counter->total->lock);
    for (unsigned i = 0; i < counter->count; i++)
        if (atomic_load(&counter->slots[i].credit))
            counter->total->granted -= atomic_exchange(&counter->slots[i].credit, 0);
}

static uint64_t measure(struct counter *counter)
{
    rwlock_assert_held(&counter->total->lock);
    uint64_t credit = 0;
    for (unsigned i = 0; i < counter->count; i++)
        credit += atomic_load(&counter->slots[i].credit);

    /* Credit that moves between slots during the sum can be counted twice. */
    const uint64_t granted = counter->total->granted;
    const uint64_t used = credit < granted ? granted - credit : 0;
    if (used > counter->total->peak)
        counter->total->peak = used;
    return used;
}

static void note_overdraft(struct counter *counter)
{
    rwlock_assert_held(&counter->total->lock);
    const bool overdrawn = counter->total->granted > counter->total->limit;
    if (overdrawn != atomic_load(&counter->overdrawn))
        atomic_store(&counter->overdrawn, overdrawn);
}

static bool charge_total(struct counter *counter, struct counter_slot *slot, uint64_t amount,
                         uint64_t overdraft)
{
    struct counter_total *const total = counter->total;
    bool charged = true;

    RWLOCK_GUARD(&total->lock);
    if (total->granted + amount + counter->batch <= total->limit) {
        total->granted += amount + counter->batch;
        atomic_fetch_add(&slot->credit, counter->batch);
    } else {
        recall_credit(counter);
        charged = total->granted + amount <= total->limit + overdraft;
        if (charged)
            total->granted += amount;
        note_overdraft(counter);
    }
    if (total->granted > total->peak && !total->rising) {
        total->rising = true;
        for (unsigned i = 0; i < counter->count; i++)
            atomic_store_explicit(&counter->slots[i].rising, true, memory_order_relaxed);
    }
    return charged;
}

bool counter_charge(struct counter *counter, uint64_t amount, uint64_t overdraft)
{
    if (!amount)
        return true;

    struct counter_slot *const slot = &counter->slots[cpu_slot(counter->count)];
    uint64_t credit = atomic_load_explicit(&slot->credit, memory_order_relaxed);
    while (credit >= amount)
        if (atomic_compare_exchange_weak(&slot->credit, &credit, credit - amount))
            return true;
    return charge_total(counter, slot, amount, overdraft);
}

static void note_peak(struct counter *counter, struct counter_slot *slot)
{
    RWLOCK_GUARD(&counter->total->lock);
    atomic_store_explicit(&slot->rising, false, memory_order_relaxed);
    counter->total->rising = false;
    measure(counter);
}

void counter_release(struct counter *counter, uint64_t amount)
{
    if (!amount)
        return;

    struct counter_slot *const slot = &counter->slots[cpu_slot(counter->count)];
    if (atomic_load_explicit(&slot->rising, memory_order_relaxed))
        note_peak(counter, slot);
    const uint64_t credit = atomic_fetch_add(&slot->credit, amount) + amount;
    if (credit <= 2 * counter->batch && !atomic_load(&counter->overdrawn))
        return;

    struct counter_total *const total = counter->total;
    RWLOCK_GUARD(&total->lock);
    const uint64_t surplus = atomic_exchange(&slot->credit, 0);
    const uint64_t kept =
        atomic_load(&counter->overdrawn) || surplus < counter->batch ? 0 : counter->batch;
    total->granted -= surplus - kept;
    atomic_fetch_add(&slot->credit, kept);
    note_overdraft(counter);
}

struct counter_reading counter_read(struct counter *counter)
{
    struct counter_total *const total = counter->total;

    RWLOCK_GUARD(&total->lock);
    const uint64_t used = measure(counter);
    return (struct counter_reading){total->limit, used, total->peak};
}

uint64_t counter_estimate(const struct counter *counter)
{
    return atomic_load_explicit(&counter->total->granted, memory_order_relaxed);
}

bool counter_set_limit(struct counter *counter, uint64_t limit)
{
    struct counter_total *const total = counter->total;

    RWLOCK_GUARD(&total->lock);
    recall_credit(counter);
    const bool fits = total->granted <= limit;
    if (fits)
        total->limit = limit;
    note_overdraft(counter);
    return fits;
}
