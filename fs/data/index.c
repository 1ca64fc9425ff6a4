#include "fs/data/index.h"

#include <assert.h>
#include <errno.h>

#define FANOUT_BITS 4U
#define FANOUT 16U

struct branch {
    struct retired retired;
    uint64_t prefix; /* the first number that it covers */
    unsigned shift;  /* 0 where the slots hold blocks */
    unsigned count;
    _Atomic(void *) slots[FANOUT];
};

/* Pairs with the release in publish(). */
static void *follow(_Atomic(void *) const *slot)
{
    return atomic_load_explicit(slot, memory_order_acquire);
}

static void publish(_Atomic(void *) *slot, void *target)
{
    atomic_store_explicit(slot, target, memory_order_release);
}

static struct block *lone_block(void *root)
{
    return (uintptr_t)root & 1 ? (struct block *)((char *)root - 1) : NULL;
}

static unsigned slot_of(const struct branch *branch, uint64_t number)
{
    return number >> branch->shift & (FANOUT - 1);
}

static bool covers(const struct branch *branch, uint64_t number)
{
    return !((number ^ branch->prefix) >> (branch->shift + FANOUT_BITS));
}

struct block *index_find(const struct index *index, uint64_t number)
{
    void *at = follow(&index->root);
    if (lone_block(at))
        return number ? NULL : lone_block(at);

    for (const struct branch *branch; (branch = at) && covers(branch, number);) {
        at = follow(&branch->slots[slot_of(branch, number)]);
        if (!branch->shift)
            return at;
    }
    return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): block numbers have twelve digits
static struct block *branch_next(const struct branch *branch, uint64_t *number)
{
    if (*number > branch->prefix && !covers(branch, *number))
        return NULL;

    for (unsigned i = *number > branch->prefix ? slot_of(branch, *number) : 0; i < FANOUT; i++) {
        void *const child = follow(&branch->slots[i]);
        if (child && !branch->shift) {
            *number = branch->prefix + i;
            return child;
        }
        struct block *const block = child ? branch_next(child, number) : NULL;
        if (block)
            return block;
    }
    return NULL;
}

struct block *index_next(const struct index *index, uint64_t *number)
{
    void *const root = follow(&index->root);
    if (lone_block(root))
        return *number ? NULL : lone_block(root);
    return root ? branch_next(root, number) : NULL;
}

static void branch_put(struct branch *branch, uint64_t number, void *child)
{
    _Atomic(void *) *const slot = &branch->slots[slot_of(branch, number)];
    branch->count += !follow(slot);
    publish(slot, child);
}

/* Makes a branch that holds only child. */
static int branch_new(struct store *store, uint64_t number, unsigned shift, void *child,
                      uint64_t overdraft, struct branch **out)
{
    if (!counter_charge(&store->index, sizeof **out, overdraft))
        return -ENOSPC;
    struct branch *const branch = pool_alloc(store->pool, sizeof *branch);
    if (!branch) {
        counter_release(&store->index, sizeof *branch);
        return -ENOMEM;
    }
    const unsigned span = shift + FANOUT_BITS;
    *branch = (struct branch){.prefix = number >> span << span, .shift = shift};
    branch_put(branch, number, child);
    *out = branch;
    return 0;
}

static void branch_retire(struct store *store, struct branch *branch)
{
    counter_release(&store->index, sizeof *branch);
    deferred_free(store->deferred, &branch->retired, sizeof *branch);
}

int index_set(struct store *store, struct index *index, uint64_t number, struct block *block,
              uint64_t overdraft)
{
    void *const root = follow(&index->root);
    if (!number && (!root || lone_block(root))) {
        publish(&index->root, (char *)block + 1);
        return 0;
    }

    struct branch *branch = root;
    int rc;
    if (lone_block(root)) {
        if ((rc = branch_new(store, 0, 0, lone_block(root), overdraft, &branch)))
            return rc;
        publish(&index->root, branch);
    }

    struct branch *parent = NULL;
    for (; branch && covers(branch, number);
         branch = follow(&parent->slots[slot_of(parent, number)])) {
        if (!branch->shift) {
            branch_put(branch, number, block);
            return 0;
        }
        parent = branch;
    }

    struct branch *top;
    if ((rc = branch_new(store, number, 0, block, overdraft, &top)))
        return rc;
    if (branch) {
        /* Another branch is in the leaf's place: fork at the highest digit where they differ. */
        struct branch *const leaf = top;
        const unsigned bit = 63U - (unsigned)__builtin_clzll(number ^ branch->prefix);
        if ((rc = branch_new(store, number, bit & ~(FANOUT_BITS - 1), leaf, overdraft, &top))) {
            branch_retire(store, leaf);
            return rc;
        }
        branch_put(top, branch->prefix, branch);
    }
    if (parent)
        branch_put(parent, number, top);
    else
        publish(&index->root, top);
    return 0;
}

static void *only_child(const struct branch *branch)
{
    void *child = NULL;
    for (unsigned i = 0; !child; i++)
        child = follow(&branch->slots[i]);
    return child;
}

void index_remove(struct store *store, struct index *index, uint64_t number)
{
    struct branch *leaf = follow(&index->root);
    if (lone_block(leaf)) {
        publish(&index->root, NULL);
        return;
    }

    assert(leaf);
    struct branch *parent = NULL;
    _Atomic(void *) *to_parent = NULL;
    _Atomic(void *) *to_leaf = &index->root;
    while (leaf->shift) {
        parent = leaf;
        to_parent = to_leaf;
        to_leaf = &parent->slots[slot_of(parent, number)];
        leaf = follow(to_leaf);
        assert(leaf);
    }

    publish(&leaf->slots[slot_of(leaf, number)], NULL);
    if (--leaf->count)
        return;
    publish(to_leaf, NULL);
    branch_retire(store, leaf);
    if (parent && --parent->count == 1) {
        publish(to_parent, only_child(parent));
        branch_retire(store, parent);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): block numbers have twelve digits
static uint64_t branch_bytes(const struct branch *branch)
{
    uint64_t bytes = sizeof *branch;
    for (unsigned i = 0; branch->shift && i < FANOUT; i++) {
        const struct branch *const child = follow(&branch->slots[i]);
        bytes += child ? branch_bytes(child) : 0;
    }
    return bytes;
}

uint64_t index_bytes(const struct index *index)
{
    void *const root = follow(&index->root);
    return root && !lone_block(root) ? branch_bytes(root) : 0;
}
