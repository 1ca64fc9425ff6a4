/*
 * Arrays with a slot per CPU.
 *
 * A thread may move between CPUs at any moment, so a slot is only probably uncontended: whatever
 * is in it is still atomic or locked.
 */
#pragma once

#include <sched.h>
#include <stddef.h>

/* Two lines, since processors prefetch them in pairs. */
#define CPU_LINE 128

/* Returns zeroed, aligned slots for free(), or NULL. *count is a power of two. */
void *cpu_slots_new(size_t slot_size, unsigned *count);

static inline unsigned cpu_slot(unsigned count)
{
    return (unsigned)sched_getcpu() & (count - 1);
}
