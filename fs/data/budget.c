#include "fs/data/budget.h"

static void note_change(struct cold *cold)
{
    if (!atomic_load(&cold->changed) && !atomic_exchange(&cold->changed, true))
        cold->wake(cold->evictor);
}

bool cold_charge_budget(struct cold *cold, uint64_t bytes, uint64_t overdraft)
{
    const bool charged = counter_charge(&cold->memory, bytes, overdraft);
    if (counter_estimate(&cold->memory) > atomic_load(&cold->alarm)) {
        atomic_store(&cold->alarm, UINT64_MAX);
        cold->wake(cold->evictor);
    }
    note_change(cold);
    return charged;
}

void cold_uncharge(struct store *store, uint64_t bytes)
{
    if (store->cold) {
        counter_release(&store->cold->memory, bytes);
        note_change(store->cold);
    }
}
