/* A name in a directory. Freed one grace period after it leaves the directory's table. */
#pragma once

#include "dcache/name.h"
#include "dcache/node.h"

struct dentry {
    struct retired retired;
    _Atomic(struct node *) node; /* a reference; a rename may replace it */
    seqcount seq;                /* odd during a rename, and for good once removed */
    uint32_t hash;
    atomic_bool mark; /* starts false; only the layer above reads or sets it */
    uint8_t length;
    char name[]; /* NUL-terminated */
};

static inline struct name dentry_name(const struct dentry *entry)
{
    return (struct name){entry->name, entry->length};
}

static inline struct node *dentry_node(const struct dentry *entry)
{
    return atomic_load_explicit(&entry->node, memory_order_acquire);
}

/* Whether the entry has stayed in place, with the same node, since seq was read. */
static inline bool dentry_unchanged(const struct dentry *entry, uint32_t seq)
{
    return seqcount_unchanged(&entry->seq, seq, memory_order_acquire);
}
