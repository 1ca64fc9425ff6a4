/*
 * Read sections and grace periods, from liburcu's "bulletproof" flavour: the one whose threads
 * need not register.
 *
 * liburcu orders memory with membarrier(2), which the thread sanitizer cannot see. It is told
 * exactly what RCU promises: a section's end happens before the end of a later grace period.
 */
#pragma once

#include <urcu/urcu-bp.h>

#include "base/lockdep.h"
#include "base/tsan.h"

/* Registers the calling thread. Returns false without memory. */
bool rcu_thread_register(void);

/* For this header alone. */
extern _Thread_local bool rcu_registered __attribute__((tls_model("initial-exec")));
extern char rcu_annotation;
void rcu_unregistered_begin(void);
void rcu_unregistered_end(void);

/*
 * Sections nest. A thread's first one registers it, unless thread_start() has. Until there is
 * memory for that, its sections go through a shared counter instead.
 */
static inline void rcu_section_begin(void)
{
    LOCKDEP(lockdep_rcu_depth++);
    if (__builtin_expect(rcu_registered, true))
        urcu_bp_read_lock();
    else
        rcu_unregistered_begin();
}

static inline void rcu_section_end(void)
{
    lockdep_assert(lockdep_rcu_depth--);
    tsan_release(&rcu_annotation);
    if (__builtin_expect(rcu_registered, true))
        urcu_bp_read_unlock();
    else
        rcu_unregistered_end();
}

/* Context: no read section, and no lock that a reader may wait for. */
void rcu_grace_period(void);
#define rcu_assert_may_wait()                                                                      \
    lockdep_assert(!lockdep_rcu_depth && lockdep_innermost() < LOCK_RENAME)
