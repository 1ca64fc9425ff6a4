#include "fs/control/quota.h"

#include "base/thread.h"

/* Calls that hold less cannot fill a quota between them, since their number is limited. */
#define EVICTED_MIN ((size_t)64 << 10)
#define GRACE_NS (UINT64_C(5) * NSEC_PER_SEC)
#define LOOK_NS (NSEC_PER_SEC / 20)

void quota_join(struct quota_share *share)
{
    struct quota *const quota = share->quota;
    MUTEX_GUARD(&quota->lock);
    share->next = quota->shares;
    quota->shares = share;
}

void quota_leave(struct quota_share *share)
{
    struct quota *const quota = share->quota;
    MUTEX_GUARD(&quota->lock);
    struct quota_share **place = &quota->shares;
    while (*place != share)
        place = &(*place)->next;
    *place = share->next;
    pthread_cond_broadcast(&quota->changed);
}

/* Calls that have had one turn, and wait for the next, must not keep each other waiting. */
static bool counts_against(const struct quota_share *other, const struct quota_share *share)
{
    return (other->uid == share->uid || (other->limited && share->limited)) &&
           !(other->waiting && share->held);
}

/* Context: the lock. Evicts what has been in the way for too long. */
static bool may_begin(const struct quota_share *share)
{
    size_t own = 0;
    size_t all = 0;
    bool taken = false;
    for (const struct quota_share *other = share->quota->shares; other; other = other->next) {
        if (counts_against(other, share)) {
            own += other->uid == share->uid ? other->held : 0;
            all += other->held;
            taken |= other->has_turn;
        }
    }
    if (own < QUOTA_EACH && all < QUOTA_LIMITED)
        return !taken;

    const uint64_t now = thread_clock();
    for (const struct quota_share *other = share->quota->shares; other; other = other->next)
        if (counts_against(other, share) && (other->uid == share->uid || all >= QUOTA_LIMITED) &&
            !other->waiting && !other->has_turn && other->held >= EVICTED_MIN &&
            now - other->since > GRACE_NS)
            mailbox_evict(other->mailbox);
    return false;
}

int quota_take_turn(struct quota_share *share)
{
    struct quota *const quota = share->quota;
    MUTEX_GUARD(&quota->lock);
    share->waiting = true;
    while (!(share->has_turn = may_begin(share)) && !mailbox_is_cancelled(share->mailbox)) {
        const struct timespec until = thread_timespec(thread_clock() + LOOK_NS);
        pthread_cond_clockwait(&quota->changed, &quota->lock, CLOCK_MONOTONIC, &until);
    }
    share->waiting = false;
    return share->has_turn ? 0 : -ECANCELED;
}

void quota_hold(struct quota_share *share, size_t bytes)
{
    struct quota *const quota = share->quota;
    MUTEX_GUARD(&quota->lock);
    share->has_turn = false;
    share->held = bytes;
    share->since = thread_clock();
    pthread_cond_broadcast(&quota->changed);
}
