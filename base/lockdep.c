#include "base/lockdep.h"

#include <stdint.h>

#define HELD_MAX 64

_Thread_local unsigned lockdep_rcu_depth;
static _Thread_local unsigned count;
static _Thread_local struct hold {
    const void *lock;
    enum lock_class class;
} held[HELD_MAX];

void lockdep_check(const void *lock, enum lock_class class, bool shared)
{
    assert(lockdep_innermost() <= class && "lock order");
    for (unsigned i = 0; i < count; i++) {
        const bool nests = class == LOCK_FILE ? (uintptr_t)held[i].lock < (uintptr_t)lock
                                              : class == LOCK_OUTER || class == LOCK_DIRECTORY;
        assert((held[i].class != class || shared || (nests && held[i].lock != lock)) && "nesting");
    }
}

void lockdep_add(const void *lock, enum lock_class class)
{
    assert(count < HELD_MAX);
    held[count++] = (struct hold){lock, class};
}

static unsigned find(const void *lock)
{
    unsigned i = 0;
    while (i < count && held[i].lock != lock)
        i++;
    return i;
}

bool lockdep_remove(const void *lock)
{
    const unsigned i = find(lock);
    if (i == count)
        return false;
    held[i] = held[--count];
    return true;
}

bool lockdep_holds(const void *lock)
{
    return find(lock) < count;
}

enum lock_class lockdep_innermost(void)
{
    enum lock_class class = LOCK_OUTER;
    for (unsigned i = 0; i < count; i++)
        class = held[i].class > class ? held[i].class : class;
    return class;
}
