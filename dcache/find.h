/* Looking a name up in a directory. Inline, because a walk spends most of its time here. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "dcache/table.h"

#define FIND_INLINE static inline __attribute__((always_inline))

/* For a function that calls dcache_find_inline() in a loop: has XXH3 inlined too. */
#define FIND_FLATTEN __attribute__((flatten))

/* A name's first and last bytes. With its length, that is all of a name of up to 16. */
struct name_key {
    uint64_t head, tail;
};

/* Reads nothing outside the name. */
FIND_INLINE struct name_key name_key(const char *bytes, size_t length)
{
    struct name_key key = {0};
    if (length > sizeof key.head) {
        memcpy(&key.head, bytes, sizeof key.head);
        memcpy(&key.tail, bytes + length - sizeof key.tail, sizeof key.tail);
    } else if (length >= sizeof(uint32_t)) {
        uint32_t head;
        uint32_t tail;
        memcpy(&head, bytes, sizeof head);
        memcpy(&tail, bytes + length - sizeof tail, sizeof tail);
        key = (struct name_key){head, tail};
    } else if (length) {
        key.head = (uint8_t)bytes[0] | (uint64_t)(uint8_t)bytes[length / 2] << 8;
        key.tail = (uint8_t)bytes[length - 1];
    }
    return key;
}

/* Out of line, so that XXH3's code for long inputs stays out of a walk's loop. */
static __attribute__((noinline, unused)) uint32_t dcache_hash_long(const struct tree *tree,
                                                                   struct name name)
{
    return (uint32_t)XXH3_64bits_withSeed(name.bytes, name.length, tree->seed);
}

/* An input of constant size reduces XXH3 to two multiplications. */
FIND_INLINE uint32_t dcache_hash(const struct tree *tree, struct name name, struct name_key key)
{
    return name.length <= sizeof key
               ? (uint32_t)(XXH3_64bits_withSeed(&key, sizeof key, tree->seed) + name.length)
               : dcache_hash_long(tree, name);
}

/* Pairs with the release in swap_table(). */
static inline struct table *dcache_table(const struct node *dir)
{
    return atomic_load_explicit(&dir->table, memory_order_acquire);
}

/* The body of dcache_find(). */
FIND_INLINE struct dentry *dcache_find_inline(const struct tree *tree, const struct node *dir,
                                              struct name name)
{
    const struct table *const table = dcache_table(dir);
    if (!table)
        return NULL;

    const struct name_key key = name_key(name.bytes, name.length);
    const uint32_t hash = dcache_hash(tree, name, key);
    for (uint32_t slot = hash & table->mask;; slot = (slot + 1) & table->mask) {
        const uint64_t word = atomic_load_explicit(&table->slots[slot], memory_order_acquire);
        if (!word)
            return NULL;
        if (word >> 32 != hash)
            continue;
        struct dentry *const entry = table_entry(&table_rows(table)[(uint32_t)word - 1]);
        if (!entry || entry->length != name.length)
            continue;
        const struct name_key its = name_key(entry->name, name.length);
        if (its.head == key.head && its.tail == key.tail &&
            (name.length <= sizeof key || !memcmp(entry->name, name.bytes, name.length)))
            return entry;
    }
}

/* The body of dcache_find_rcu(). */
FIND_INLINE struct dentry *dcache_find_rcu_inline(const struct tree *tree, const struct node *dir,
                                                  struct name name, uint32_t *seq)
{
    lockdep_assert(lockdep_rcu_depth);
    struct dentry *const entry = dcache_find_inline(tree, dir, name);
    if (entry)
        *seq = atomic_load_explicit(&entry->seq, memory_order_acquire);
    return entry;
}
