#include "dcache/percpu/latch.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <urcu/arch.h>

/* A few microseconds: longer than most holds, and shorter than a sleep. */
#define SPINS 100

void latch_wait(struct latch *latch, uint32_t blockers, uint32_t claim)
{
    for (unsigned spins = 0;;) {
        uint32_t word = atomic_load_explicit(&latch->word, memory_order_relaxed);
        if (!(word & blockers)) {
            if (atomic_compare_exchange_weak(&latch->word, &word, word + claim))
                return;
        } else if (spins < SPINS) {
            spins++;
            caa_cpu_relax();
        } else if (atomic_compare_exchange_weak(&latch->word, &word, word | LATCH_SLEEPERS)) {
            syscall(SYS_futex, &latch->word, FUTEX_WAIT_PRIVATE, word | LATCH_SLEEPERS, NULL);
        }
    }
}

void latch_wake(struct latch *latch)
{
    syscall(SYS_futex, &latch->word, FUTEX_WAKE_PRIVATE, INT_MAX);
}
