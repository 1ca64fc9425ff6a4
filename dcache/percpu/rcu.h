/*
 * Read sections and grace periods, from liburcu's "bulletproof" flavour: the one whose threads
 * need not register.
 *
 * liburcu orders memory with membarrier(2), which the thread sanitizer cannot see. It is told
 * exactly what RCU promises: a section's end happens before the end of a later grace period.
 */
#pragma once

#include <urcu/urcu-bp.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
extern char rcu_annotation;
#define RCU_ANNOTATE(order) __tsan_##order(&rcu_annotation)
#else
#define RCU_ANNOTATE(order) ((void)0)
#endif

/* Sections nest. A thread's first one registers it, unless thread_start() has. */
static inline void rcu_section_begin(void)
{
    urcu_bp_read_lock();
}

static inline void rcu_section_end(void)
{
    RCU_ANNOTATE(release);
    urcu_bp_read_unlock();
}

/* Context: no read section, and no lock that a reader may wait for. */
static inline void rcu_grace_period(void)
{
    urcu_bp_synchronize_rcu();
    RCU_ANNOTATE(acquire);
}
