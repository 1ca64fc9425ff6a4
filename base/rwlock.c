#include "base/rwlock.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <urcu/arch.h>

/* A few microseconds: longer than most holds, and shorter than a sleep. */
#define SPINS 100

void rwlock_wait(struct rwlock *lock, uint32_t blockers, uint32_t claim)
{
    LOCKDEP(lockdep_add(lock, lock->class));
    for (unsigned spins = 0;;) {
        uint32_t word = atomic_load_explicit(&lock->word, memory_order_relaxed);
        if (!(word & blockers)) {
            if (atomic_compare_exchange_weak(&lock->word, &word, word + claim))
                return;
        } else if (spins < SPINS) {
            spins++;
            caa_cpu_relax();
        } else if (atomic_compare_exchange_weak(&lock->word, &word, word | RWLOCK_SLEEPERS)) {
            syscall(SYS_futex, &lock->word, FUTEX_WAIT_PRIVATE, word | RWLOCK_SLEEPERS, NULL);
        }
    }
}

void rwlock_wake(struct rwlock *lock)
{
    syscall(SYS_futex, &lock->word, FUTEX_WAKE_PRIVATE, INT_MAX);
}
