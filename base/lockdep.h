/*
 * Checks of the locking contracts. They are compiled in only with RCUFS_LOCKDEP, which meson sets
 * for a sanitizer or buildtype=debug. They go by what the calling thread holds.
 */
#pragma once

#include <assert.h>
#include <stdbool.h>

/* The lock order, outermost first. A lock that is only tried may be taken in any order. */
enum lock_class {
    LOCK_OUTER, /* any lock that was given no class; they may nest */
    LOCK_SNAPSHOTS,
    LOCK_FREEZE,
    LOCK_WRITERS,
    LOCK_CRASH_LOG,
    LOCK_RENAME,
    LOCK_DIRECTORY, /* they may nest: see dcache/node.h */
    LOCK_FILE,      /* any other node; they nest in address order */
    LOCK_MOVER,
    LOCK_DECOMPRESSOR,
    LOCK_BLOCK, /* read holds may nest */
    LOCK_LEAF,
};

#ifdef RCUFS_LOCKDEP
#define LOCKDEP(...) __VA_ARGS__
#else
#define LOCKDEP(...)
#endif

#define lockdep_assert(condition) LOCKDEP(assert(condition))
/* The thread holds no lock of that class, or of a later one. */
#define lockdep_assert_outside(class) lockdep_assert(lockdep_innermost() < (class))

extern _Thread_local unsigned lockdep_rcu_depth;

/* Asserts that waiting for the lock keeps to the order. */
void lockdep_check(const void *lock, enum lock_class class, bool shared);
void lockdep_add(const void *lock, enum lock_class class);
/* Returns whether the thread held it. */
bool lockdep_remove(const void *lock);
bool lockdep_holds(const void *lock);
enum lock_class lockdep_innermost(void);
