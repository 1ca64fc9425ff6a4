/*
 * Nodes, and the tree that they belong to.
 *
 * Lock order: tree->rename > a directory > its children. Two unrelated directories are locked
 *             together only under tree->rename.
 * Lifetime:   tree->release is called when the last reference goes, and must keep the memory for
 *             a grace period. Every dentry holds a reference to its node.
 */
#pragma once

#include <stdalign.h>
#include <string.h>

#include "base/cpu.h"
#include "base/deferred.h"
#include "base/multilist.h"
#include "base/rwlock.h"
#include "base/seqcount.h"

enum node_time {
    NODE_ATIME,
    NODE_MTIME,
    NODE_CTIME,
    NODE_TIMES,
};

struct node_attr {
    uint32_t mode, nlink, uid, gid;
    uint64_t size, blocks;
    int64_t seconds[NODE_TIMES];
    uint32_t nanoseconds[NODE_TIMES];
    uint32_t rdev;
};

#define NODE_ATTR_WORDS (sizeof(struct node_attr) / sizeof(uint64_t))
static_assert(sizeof(struct node_attr) % sizeof(uint64_t) == 0, "attributes move in whole words");

enum node_kind {
    NODE_OTHER,
    NODE_DIRECTORY,
    NODE_SYMLINK,
};

struct table;

struct node {
    union {
        struct multilist_item item; /* for the layer above, until the node is released */
        struct retired retired;
    };
    _Atomic uint64_t refs;
    uint64_t ino;
    struct rwlock lock; /* for changing the attributes, and a directory's entries */
    seqcount seq;       /* odd while attr changes */
    _Atomic uint64_t attr[NODE_ATTR_WORDS];
    union {
        struct {
            _Atomic(struct table *) table;
            _Atomic(struct node *) parent; /* not a reference; NULL once removed */
            uint64_t cookies;              /* how many listing positions it has handed out */
        };
        const char *target; /* a symlink's; lives as long as the node's memory */
    };
    uint8_t kind;            /* enum node_kind; never changes */
    _Atomic uint32_t reader; /* see export_note_reader(); starts as 0 */
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): rename has a line of its own
struct tree {
    struct node *root; /* its own parent */
    uint64_t seed;
    void (*release)(struct tree *tree, struct node *node);
    struct pool pool;
    struct deferred deferred;
    alignas(CPU_LINE) struct rwlock rename; /* held to give a directory another parent */
};

/* tree is zeroed. The caller sets its root. tree_destroy() also undoes a failed call. */
int tree_init(struct tree *tree, void (*release)(struct tree *tree, struct node *node));
/* Returns how many of the pool's objects were never freed. */
uint64_t tree_destroy(struct tree *tree);

/* Starts it with one reference. */
void node_init(struct node *node, enum node_kind kind, uint64_t ino, const struct node_attr *attr);

static inline void node_get(struct node *node)
{
    atomic_fetch_add_explicit(&node->refs, 1, memory_order_relaxed);
}

/* Context: a read section, or the lock of a list that has it. Fails once no reference is left. */
static inline bool node_try_get(struct node *node)
{
    lockdep_assert(lockdep_rcu_depth || lockdep_innermost() == LOCK_LEAF);
    uint64_t refs = atomic_load_explicit(&node->refs, memory_order_relaxed);
    while (refs)
        if (atomic_compare_exchange_weak(&node->refs, &refs, refs + 1))
            return true;
    return false;
}

static inline void node_put_many(struct tree *tree, struct node *node, uint64_t count)
{
    if (atomic_fetch_sub(&node->refs, count) == count)
        tree->release(tree, node);
}

static inline void node_put(struct tree *tree, struct node *node)
{
    node_put_many(tree, node, 1);
}

/* Context: a reference or a read section. Reads one consistent set without a store. */
void node_attr_read(const struct node *node, struct node_attr *out);

/* Context: the node's lock. */
void node_attr_write(struct node *node, const struct node_attr *attr);
