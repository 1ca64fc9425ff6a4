/*
 * Read sections and grace periods, from liburcu's "memb" flavour. It keeps a reader's state in
 * thread-local storage, so registering a thread allocates nothing and cannot fail.
 *
 * liburcu orders memory with membarrier(2), which the thread sanitizer cannot see. It is told
 * exactly what RCU promises: a section's end happens before the end of a later grace period.
 */
#pragma once

#include <urcu/urcu-memb.h>

#include "base/lockdep.h"
#include "base/tsan.h"

/* For this header alone. */
extern _Thread_local bool rcu_registered __attribute__((tls_model("initial-exec")));
extern char rcu_annotation;
void rcu_register_self(void);

/* Sections nest. A thread's first section registers it with liburcu, until the thread exits. */
static inline void rcu_section_begin(void)
{
    LOCKDEP(lockdep_rcu_depth++);
    if (__builtin_expect(!rcu_registered, false))
        rcu_register_self();
    urcu_memb_read_lock();
}

static inline void rcu_section_end(void)
{
    lockdep_assert(lockdep_rcu_depth--);
    tsan_release(&rcu_annotation);
    urcu_memb_read_unlock();
}

/* Context: no read section, and no lock that a reader may wait for. */
void rcu_grace_period(void);
#define rcu_assert_may_wait()                                                                      \
    lockdep_assert(!lockdep_rcu_depth && lockdep_innermost() < LOCK_RENAME)
