#include "dcache/node.h"

#include <sys/random.h>
#include <time.h>

int tree_init(struct tree *tree, void (*release)(struct tree *tree, struct node *node))
{
    tree->release = release;
    rwlock_set_class(&tree->rename, LOCK_RENAME);
    if (getrandom(&tree->seed, sizeof tree->seed, GRND_NONBLOCK) < 0)
        tree->seed = (uintptr_t)tree ^ (uint64_t)time(NULL);

    const int rc = pool_init(&tree->pool);
    return rc ? rc : deferred_init(&tree->deferred, &tree->pool);
}

uint64_t tree_destroy(struct tree *tree)
{
    deferred_drain(&tree->deferred);
    deferred_destroy(&tree->deferred);
    const uint64_t leaked = pool_live(&tree->pool);
    pool_destroy(&tree->pool);
    return leaked;
}

void node_init(struct node *node, enum node_kind kind, uint64_t ino, const struct node_attr *attr)
{
    *node = (struct node){.refs = 1, .ino = ino, .kind = (uint8_t)kind};
    rwlock_set_class(&node->lock, kind == NODE_DIRECTORY ? LOCK_DIRECTORY : LOCK_FILE);
    node_attr_write(node, attr);
}

void node_attr_read(const struct node *node, struct node_attr *out)
{
    for (;;) {
        const uint32_t seq = atomic_load_explicit(&node->seq, memory_order_acquire);

        /* Acquire keeps the second look at seq behind these; pairs with node_attr_write(). */
#pragma GCC unroll 16
        for (size_t i = 0; i < NODE_ATTR_WORDS; i++) {
            const uint64_t word = atomic_load_explicit(&node->attr[i], memory_order_acquire);
            memcpy((char *)out + i * sizeof word, &word, sizeof word);
        }
        if (seqcount_unchanged(&node->seq, seq, memory_order_relaxed))
            return;
        sched_yield();
    }
}

void node_attr_write(struct node *node, const struct node_attr *attr)
{
    seqcount_step(&node->seq, memory_order_relaxed);

    /* Release lets whoever reads a new word see the odd seq too. */
#pragma GCC unroll 16
    for (size_t i = 0; i < NODE_ATTR_WORDS; i++) {
        uint64_t word;
        memcpy(&word, (const char *)attr + i * sizeof word, sizeof word);
        atomic_store_explicit(&node->attr[i], word, memory_order_release);
    }
    seqcount_step(&node->seq, memory_order_release);
}
