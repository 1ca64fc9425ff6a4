/*
 * One directory's dentries, by name and by cookie. Private to dcache.
 *
 * The entries stand in an array in the order they were made, which is cookie order, and an open
 * hash table holds positions in that array. Removal leaves a gap. When the array is used up, or
 * mostly gaps, a new table replaces it; readers still in the old one finish there.
 *
 * Readers need a read section, and every function that is not inline the directory's lock.
 */
#pragma once

#include "dcache/dentry.h"

struct table_row {
    uint64_t cookie;
    /*
     * A dentry's address, which is even. Once that is removed, 2 * n + 1: the rows from n to this
     * one are all gaps, so a search backwards can jump to row n - 1.
     */
    _Atomic uintptr_t entry;
};

struct table {
    struct retired retired;
    uint32_t capacity, mask; /* rows; slots - 1 */
    uint32_t used, live;     /* rows filled so far; those that are not gaps */
    /* hash << 32 | (row + 1), or 0 if vacant. The rows, half as many, follow in memory. */
    _Atomic uint64_t slots[];
};

static inline struct table_row *table_rows(const struct table *table)
{
    return (struct table_row *)&table->slots[(size_t)table->mask + 1];
}

/* NULL for a gap. Pairs with the release in table_append(). */
static inline struct dentry *table_entry(const struct table_row *row)
{
    const uintptr_t entry = atomic_load_explicit(&row->entry, memory_order_acquire);
    return entry & 1 ? NULL : (struct dentry *)entry;
}

/* Returns a copy of old (or of nothing) without gaps and with room for extra more, or NULL. */
struct table *table_rebuild(struct tree *tree, const struct table *old, uint64_t extra);
void table_retire(struct tree *tree, struct table *table);

/* There is room, and cookie is above every other. */
void table_append(struct table *table, struct dentry *entry, uint64_t cookie);
void table_remove(struct table *table, const struct dentry *entry);

/* The last row that is not a gap and whose cookie is below cookie, or NULL. */
const struct table_row *table_before(struct table *table, uint64_t cookie);
/* The same, before a row. */
const struct table_row *table_previous(struct table *table, const struct table_row *row);
