#include "fs/core/freeze.h"

#include <time.h>

#include "fs/core/inode_impl.h"

/*
 * inode->claims holds, from the top: the number of the last freeze that took the inode, its read
 * claims and its write claims. A number's lowest bit is its enum freeze_kind. Ending a freeze
 * retires its number, and so thaws every inode at once.
 */
#define NUMBER_SHIFT 32
#define CLAIM_BITS 16
#define CLAIMS_MASK ((UINT64_C(1) << NUMBER_SHIFT) - 1)
#define WRITES_MASK ((UINT64_C(1) << CLAIM_BITS) - 1)

static uint64_t unit_of(enum claim claim)
{
    return UINT64_C(1) << (claim == CLAIM_READ ? CLAIM_BITS : 0);
}

bool freeze_try_claim(struct fs *fs, struct inode *inode, enum claim claim)
{
    uint64_t word = atomic_load(&inode->claims);
    do {
        const uint32_t number = (uint32_t)(word >> NUMBER_SHIFT);
        if (number && number == atomic_load(&fs->freeze) &&
            (claim == CLAIM_WRITE || (number & 1) == FREEZE_ALL))
            return false;
    } while (!atomic_compare_exchange_weak(&inode->claims, &word, word + unit_of(claim)));
    return true;
}

void freeze_unclaim(struct inode *inode, enum claim claim)
{
    atomic_fetch_sub(&inode->claims, unit_of(claim));
}

void freeze_begin(struct fs *fs, enum freeze_kind kind)
{
    rwlock_lock(&fs->freeze_lock);
    if (!fs->mounted)
        rwsem_lock(&fs->writers);
    fs->freezes = fs->freezes % INT32_MAX + 1;
    atomic_store(&fs->freeze, 2 * fs->freezes + kind);
}

void freeze_inode(struct fs *fs, struct inode *inode)
{
    rwlock_assert_held(&fs->freeze_lock);
    lockdep_assert_outside(LOCK_RENAME);
    if (!fs->mounted)
        return;
    const uint64_t number = atomic_load(&fs->freeze);
    uint64_t word = atomic_load(&inode->claims);
    while (!atomic_compare_exchange_weak(&inode->claims, &word,
                                         number << NUMBER_SHIFT | (word & CLAIMS_MASK)))
        continue;
    while (atomic_load(&inode->claims) & ((number & 1) == FREEZE_ALL ? CLAIMS_MASK : WRITES_MASK))
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void freeze_end(struct fs *fs)
{
    atomic_store(&fs->freeze, 0);
    if (!fs->mounted)
        rwsem_unlock(&fs->writers);
    rwlock_unlock(&fs->freeze_lock);
    deferred_poll(&fs->tree.deferred);
}
