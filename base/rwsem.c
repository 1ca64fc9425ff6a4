#include "base/rwsem.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <time.h>

#include "base/cpu.h"

/* A slot's low bits count its readers and the rest its ended holds, so one atomic does both. */
#define PASSAGE (UINT64_C(1) << 20)

struct rwsem_slot {
    alignas(CPU_LINE) _Atomic uint64_t word;
};

int rwsem_init(struct rwsem *rwsem)
{
    *rwsem = (struct rwsem){0};
    rwlock_set_class(&rwsem->closer, LOCK_WRITERS);
    rwsem->slots = cpu_slots_new(sizeof *rwsem->slots, &rwsem->count);
    return rwsem->slots ? 0 : -ENOMEM;
}

void rwsem_destroy(struct rwsem *rwsem)
{
    free(rwsem->slots);
}

bool rwsem_try_read_lock(struct rwsem *rwsem, unsigned *pass)
{
    *pass = cpu_slot(rwsem->count);

    /* Pairs with rwsem_lock(): each stores and then loads, so one of them sees the other. */
    atomic_fetch_add(&rwsem->slots[*pass].word, 1);
    if (!atomic_load(&rwsem->closed))
        return true;
    atomic_fetch_sub(&rwsem->slots[*pass].word, 1);
    return false;
}

unsigned rwsem_read_lock(struct rwsem *rwsem)
{
    LOCKDEP(lockdep_check(rwsem, LOCK_WRITERS, false));
    unsigned pass;
    if (!rwsem_try_read_lock(rwsem, &pass)) {
        /* Counting itself under the lock lets a reader in even if another writer comes at once. */
        rwlock_read_lock(&rwsem->closer);
        atomic_fetch_add(&rwsem->slots[pass].word, 1);
        rwlock_read_unlock(&rwsem->closer);
    }
    LOCKDEP(lockdep_add(rwsem, LOCK_WRITERS));
    return pass;
}

void rwsem_read_unlock(struct rwsem *rwsem, unsigned pass)
{
    LOCKDEP(lockdep_remove(rwsem));
    atomic_fetch_add(&rwsem->slots[pass].word, PASSAGE - 1);
}

void rwsem_lock(struct rwsem *rwsem)
{
    rwlock_lock(&rwsem->closer);
    atomic_store(&rwsem->closed, true);
    for (unsigned i = 0; i < rwsem->count; i++)
        while (atomic_load(&rwsem->slots[i].word) % PASSAGE)
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void rwsem_unlock(struct rwsem *rwsem)
{
    atomic_store(&rwsem->closed, false);
    rwlock_unlock(&rwsem->closer);
}

uint64_t rwsem_read_count(const struct rwsem *rwsem)
{
    uint64_t passages = 0;
    for (unsigned i = 0; i < rwsem->count; i++)
        passages += atomic_load(&rwsem->slots[i].word) / PASSAGE;
    return passages;
}
