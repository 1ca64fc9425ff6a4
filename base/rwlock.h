/*
 * A sleeping reader-writer lock in four bytes; zero is unlocked.
 *
 * There is one in every node and two in every block, where a pthread_rwlock_t's 56 bytes would be
 * a large part of the object. Releasing touches it once, so the next holder may free it.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct latch {
    _Atomic uint32_t word; /* the flags below, and the number of sharers */
};

#define LATCH_EXCLUSIVE (UINT32_C(1) << 31)
#define LATCH_SLEEPERS (UINT32_C(1) << 30)

/* Waits until no bit of blockers is set, then adds claim. */
void latch_wait(struct latch *latch, uint32_t blockers, uint32_t claim);
void latch_wake(struct latch *latch);

static inline bool latch_try_lock(struct latch *latch)
{
    uint32_t unlocked = 0;
    return atomic_compare_exchange_strong(&latch->word, &unlocked, LATCH_EXCLUSIVE);
}

static inline void latch_lock(struct latch *latch)
{
    if (!latch_try_lock(latch))
        latch_wait(latch, ~LATCH_SLEEPERS, LATCH_EXCLUSIVE);
}

static inline void latch_unlock(struct latch *latch)
{
    if (atomic_exchange(&latch->word, 0) & LATCH_SLEEPERS)
        latch_wake(latch);
}

/* Also fails while somebody sleeps on it, so that sharers cannot starve a writer. */
static inline bool latch_try_share(struct latch *latch)
{
    uint32_t word = 0;
    while (!atomic_compare_exchange_weak(&latch->word, &word, word + 1))
        if (word & (LATCH_EXCLUSIVE | LATCH_SLEEPERS))
            return false;
    return true;
}

/* Overtakes sleeping writers, so a thread may share one latch twice. */
static inline void latch_share(struct latch *latch)
{
    if (!latch_try_share(latch))
        latch_wait(latch, LATCH_EXCLUSIVE, 1);
}

static inline void latch_unshare(struct latch *latch)
{
    const uint32_t last_with_sleepers = LATCH_SLEEPERS | 1;
    uint32_t word = 1;
    while (!atomic_compare_exchange_weak(&latch->word, &word,
                                         word == last_with_sleepers ? 0 : word - 1))
        continue;
    if (word == last_with_sleepers)
        latch_wake(latch);
}

/* Makes the caller's share exclusive if nobody else holds or awaits the latch. */
static inline bool latch_try_upgrade(struct latch *latch)
{
    uint32_t alone = 1;
    return atomic_compare_exchange_strong(&latch->word, &alone, LATCH_EXCLUSIVE);
}
