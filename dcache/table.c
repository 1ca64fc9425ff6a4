#include "dcache/table.h"

#define CAPACITY_MIN 8
#define CAPACITY_MAX (UINT64_C(1) << 30)

static size_t table_size(size_t capacity)
{
    return sizeof(struct table) + capacity * (2 * sizeof(uint64_t) + sizeof(struct table_row));
}

static uint64_t slot_load(const struct table *table, uint32_t slot)
{
    return atomic_load_explicit(&table->slots[slot], memory_order_relaxed);
}

static struct table_row *row_of(const struct table *table, uint64_t slot_word)
{
    return &table_rows(table)[(uint32_t)slot_word - 1];
}

struct table *table_rebuild(struct tree *tree, const struct table *old, uint64_t extra)
{
    /* Half as many free rows as there are entries to copy keeps the copying O(1) a change. */
    const uint64_t live = old ? old->live : 0;
    uint64_t capacity = CAPACITY_MIN;
    while (capacity < live + live / 2 + extra)
        capacity *= 2;

    struct table *const table =
        capacity <= CAPACITY_MAX ? pool_alloc(&tree->pool, table_size(capacity)) : NULL;
    if (!table)
        return NULL;
    memset(table, 0, sizeof *table + 2 * capacity * sizeof *table->slots);
    table->capacity = (uint32_t)capacity;
    table->mask = (uint32_t)(2 * capacity - 1);

    for (uint32_t i = 0; old && i < old->used; i++) {
        const struct table_row *const row = &table_rows(old)[i];
        struct dentry *const entry = table_entry(row);
        if (entry)
            table_append(table, entry, row->cookie);
    }
    return table;
}

void table_retire(struct tree *tree, struct table *table)
{
    if (table)
        deferred_free(&tree->deferred, &table->retired, table_size(table->capacity));
}

void table_append(struct table *table, struct dentry *entry, uint64_t cookie)
{
    assert(table->used < table->capacity);

    /* Reusing a gap's slot keeps a name that comes and goes from growing a long probe. */
    uint32_t slot = entry->hash & table->mask;
    for (uint64_t word; (word = slot_load(table, slot)); slot = (slot + 1) & table->mask)
        if (word >> 32 == entry->hash && !table_entry(row_of(table, word)))
            break;

    struct table_row *const row = &table_rows(table)[table->used++];
    table->live++;
    row->cookie = cookie;
    atomic_store_explicit(&row->entry, (uintptr_t)entry, memory_order_release);
    atomic_store_explicit(&table->slots[slot], (uint64_t)entry->hash << 32 | table->used,
                          memory_order_release);
}

static void mark_gap(struct table_row *row, size_t start)
{
    atomic_store_explicit(&row->entry, start * 2 + 1, memory_order_release);
}

void table_remove(struct table *table, const struct dentry *entry)
{
    for (uint32_t slot = entry->hash & table->mask;; slot = (slot + 1) & table->mask) {
        const uint64_t word = slot_load(table, slot);
        assert(word);
        if (word >> 32 == entry->hash && table_entry(row_of(table, word)) == entry) {
            mark_gap(row_of(table, word), (uint32_t)word - 1);
            table->live--;
            return;
        }
    }
}

static size_t gap_start(const struct table_row *row)
{
    return atomic_load_explicit(&row->entry, memory_order_relaxed) / 2;
}

const struct table_row *table_previous(struct table *table, const struct table_row *row)
{
    struct table_row *const rows = table_rows(table);
    const size_t from = (size_t)(row - rows);

    size_t end = from;
    while (end && !table_entry(&rows[end - 1]))
        end = gap_start(&rows[end - 1]);

    /* Path compression: the next search jumps the whole gap at once. */
    for (size_t at = from; at > end;) {
        const size_t next = gap_start(&rows[at - 1]);
        mark_gap(&rows[at - 1], end);
        at = next;
    }
    return end ? &rows[end - 1] : NULL;
}

const struct table_row *table_before(struct table *table, uint64_t cookie)
{
    const struct table_row *const rows = table_rows(table);
    size_t low = 0;
    size_t high = table->used;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (rows[middle].cookie < cookie)
            low = middle + 1;
        else
            high = middle;
    }
    return table_previous(table, &rows[low]);
}
