/*
 * A sleeping reader-writer lock in four bytes; zero is unlocked.
 *
 * There is one in every node and two in every block, where a pthread_rwlock_t's 56 bytes would be
 * a large part of the object. Releasing touches it once, so the next holder may free it.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/lockdep.h"

struct rwlock {
    _Atomic uint32_t word; /* the flags below, and the number of readers */
    LOCKDEP(enum lock_class class;)
};

#define rwlock_set_class(lock, to) LOCKDEP((lock)->class = (to))
#define rwlock_assert_held(lock)                                                                   \
    lockdep_assert(lockdep_holds(lock) && (lock)->word & RWLOCK_EXCLUSIVE)

#define RWLOCK_EXCLUSIVE (UINT32_C(1) << 31)
#define RWLOCK_SLEEPERS (UINT32_C(1) << 30)

/* Waits until no bit of blockers is set, then adds claim. */
void rwlock_wait(struct rwlock *lock, uint32_t blockers, uint32_t claim);
void rwlock_wake(struct rwlock *lock);

static inline bool rwlock_try_lock(struct rwlock *lock)
{
    uint32_t unlocked = 0;
    const bool taken = atomic_compare_exchange_strong(&lock->word, &unlocked, RWLOCK_EXCLUSIVE);
    LOCKDEP(if (taken) lockdep_add(lock, lock->class));
    return taken;
}

static inline void rwlock_lock(struct rwlock *lock)
{
    LOCKDEP(lockdep_check(lock, lock->class, false));
    if (!rwlock_try_lock(lock))
        rwlock_wait(lock, ~RWLOCK_SLEEPERS, RWLOCK_EXCLUSIVE);
}

static inline void rwlock_unlock(struct rwlock *lock)
{
    lockdep_assert(lockdep_remove(lock));
    if (atomic_exchange(&lock->word, 0) & RWLOCK_SLEEPERS)
        rwlock_wake(lock);
}

static inline void rwlock_unguard(struct rwlock *const *lock)
{
    rwlock_unlock(*lock);
}

/* Holds the lock exclusively until the end of the block. */
#define RWLOCK_GUARD(lock)                                                                         \
    AUTO(rwlock_unguard) struct rwlock *const guarded_lock = (lock);                               \
    rwlock_lock(guarded_lock)

/* Also fails while somebody sleeps on it, so that readers cannot starve a writer. */
static inline bool rwlock_try_read_lock(struct rwlock *lock)
{
    uint32_t word = 0;
    while (!atomic_compare_exchange_weak(&lock->word, &word, word + 1))
        if (word & (RWLOCK_EXCLUSIVE | RWLOCK_SLEEPERS))
            return false;
    LOCKDEP(lockdep_add(lock, lock->class));
    return true;
}

/* Overtakes sleeping writers, so a thread may read-lock one lock twice. */
static inline void rwlock_read_lock(struct rwlock *lock)
{
    LOCKDEP(lockdep_check(lock, lock->class, true));
    if (!rwlock_try_read_lock(lock))
        rwlock_wait(lock, RWLOCK_EXCLUSIVE, 1);
}

static inline void rwlock_read_unlock(struct rwlock *lock)
{
    lockdep_assert(lockdep_remove(lock));
    const uint32_t last_with_sleepers = RWLOCK_SLEEPERS | 1;
    uint32_t word = 1;
    while (!atomic_compare_exchange_weak(&lock->word, &word,
                                         word == last_with_sleepers ? 0 : word - 1))
        continue;
    if (word == last_with_sleepers)
        rwlock_wake(lock);
}

/* Makes the caller's read hold exclusive if nobody else holds or awaits the lock. */
static inline bool rwlock_try_upgrade(struct rwlock *lock)
{
    uint32_t alone = 1;
    return atomic_compare_exchange_strong(&lock->word, &alone, RWLOCK_EXCLUSIVE);
}
