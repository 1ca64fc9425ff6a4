#include "dcache/dcache.h"

#include <errno.h>
#include <sys/param.h>

#include "base/rcu.h"
#include "dcache/find.h"

static size_t entry_size(size_t length)
{
    return offsetof(struct dentry, name) + length + 1;
}

FIND_FLATTEN struct dentry *dcache_find(const struct tree *tree, const struct node *dir,
                                        struct name name)
{
    return dcache_find_inline(tree, dir, name);
}

FIND_FLATTEN struct dentry *dcache_find_rcu(const struct tree *tree, const struct node *dir,
                                            struct name name, uint32_t *seq)
{
    return dcache_find_rcu_inline(tree, dir, name, seq);
}

struct node *dcache_lookup_locked(const struct tree *tree, struct node *dir, struct name name)
{
    RWLOCK_GUARD(&dir->lock);
    const struct dentry *const entry = dcache_find(tree, dir, name);
    struct node *const node = entry ? dentry_node(entry) : NULL;
    if (node)
        node_get(node);
    return node;
}

static int swap_table(struct tree *tree, struct node *dir, uint64_t extra)
{
    struct table *const old = dcache_table(dir);
    struct table *const table = table_rebuild(tree, old, extra);
    if (!table)
        return -ENOMEM;
    atomic_store_explicit(&dir->table, table, memory_order_release);
    table_retire(tree, old);
    return 0;
}

int dcache_reserve(struct tree *tree, struct node *dir, uint64_t count)
{
    const struct table *const table = dcache_table(dir);
    const uint64_t room = table ? table->capacity - table->used : 0;
    return count <= room ? 0 : swap_table(tree, dir, count);
}

void dcache_tidy(struct tree *tree, struct node *dir)
{
    rwlock_assert_held(&dir->lock);
    const struct table *const table = dcache_table(dir);
    if (table && table->capacity > 32 && table->live < table->capacity / 8)
        (void)swap_table(tree, dir, 0);
}

void dcache_release(struct tree *tree, struct node *dir)
{
    assert(!dcache_count(dir));
    table_retire(tree, dcache_table(dir));
}

uint64_t dcache_count(const struct node *dir)
{
    const struct table *const table = dcache_table(dir);
    return table ? table->live : 0;
}

struct dentry *dcache_entry_new(struct tree *tree, struct name name)
{
    assert(name.length <= NAME_LENGTH_MAX);

    struct dentry *const entry = pool_alloc(&tree->pool, entry_size(name.length));
    if (!entry)
        return NULL;
    atomic_init(&entry->node, NULL);
    atomic_init(&entry->seq, 0);
    atomic_init(&entry->mark, false);
    entry->hash = dcache_hash(tree, name, name_key(name.bytes, name.length));
    entry->length = (uint8_t)name.length;
    memcpy(entry->name, name.bytes, name.length);
    entry->name[name.length] = '\0';
    return entry;
}

void dcache_entry_discard(struct tree *tree, struct dentry *entry)
{
    if (entry)
        pool_free(&tree->pool, entry, entry_size(entry->length));
}

struct dentry *dcache_prepare(struct tree *tree, struct node *dir, struct name name)
{
    rwlock_assert_held(&dir->lock);
    return dcache_reserve(tree, dir, 1) ? NULL : dcache_entry_new(tree, name);
}

/* Release lets a reader that sees the new node see the odd seq that came before it. */
static void entry_point(struct node *dir, struct dentry *entry, struct node *node)
{
    if (node->kind == NODE_DIRECTORY)
        atomic_store_explicit(&node->parent, dir, memory_order_release);
    atomic_store_explicit(&entry->node, node, memory_order_release);
}

/* Context: the entry's seq is odd, and stays so. */
static void entry_drop(struct tree *tree, struct node *dir, struct dentry *entry)
{
    table_remove(dcache_table(dir), entry);
    deferred_free(&tree->deferred, &entry->retired, entry_size(entry->length));
}

void dcache_insert(struct node *dir, struct dentry *entry, struct node *node)
{
    entry_point(dir, entry, node);
    table_append(dcache_table(dir), entry, DCACHE_COOKIE_FIRST + dir->cookies++);
}

struct node *dcache_replace(struct node *dir, struct dentry *entry, struct node *node)
{
    rwlock_assert_held(&dir->lock);
    struct node *const old = dentry_node(entry);
    seqcount_step(&entry->seq, memory_order_release);
    entry_point(dir, entry, node);
    seqcount_step(&entry->seq, memory_order_release);
    return old;
}

struct node *dcache_remove(struct tree *tree, struct node *dir, struct dentry *entry)
{
    struct node *const node = dentry_node(entry);
    seqcount_step(&entry->seq, memory_order_release);
    entry_drop(tree, dir, entry);
    return node;
}

/*
 * Both entries are odd before either changes. A reader that meets one of them falls back to the
 * directory's lock, and so waits until the whole move is done.
 */
struct node *dcache_move(struct tree *tree, const struct dcache_move *move)
{
    rwlock_assert_held(&move->from_dir->lock);
    rwlock_assert_held(&move->to_dir->lock);
    lockdep_assert(move->from_dir == move->to_dir || lockdep_holds(&tree->rename));
    struct node *const moved = dentry_node(move->from);
    struct node *const displaced = dentry_node(move->to);

    seqcount_step(&move->from->seq, memory_order_release);
    seqcount_step(&move->to->seq, memory_order_release);
    if (displaced)
        entry_point(move->to_dir, move->to, moved);
    else
        dcache_insert(move->to_dir, move->to, moved);

    if (move->behind) {
        entry_point(move->from_dir, move->from, move->behind);
        seqcount_step(&move->from->seq, memory_order_release);
    } else {
        entry_drop(tree, move->from_dir, move->from);
    }
    seqcount_step(&move->to->seq, memory_order_release);
    return displaced;
}

static void adopt_table(struct node *dir, struct table *table, uint64_t cookies)
{
    dir->cookies = cookies;
    atomic_store_explicit(&dir->table, table, memory_order_release);
    const struct dentry *entry;
    for (uint32_t row = 0; (entry = dcache_each(dir, &row));)
        if (dentry_node(entry)->kind == NODE_DIRECTORY)
            atomic_store(&dentry_node(entry)->parent, dir);
}

void dcache_exchange(struct node *dir, struct node *other)
{
    rwlock_assert_held(&dir->lock);
    struct table *const leaving = dcache_table(dir);
    struct table *const coming = dcache_table(other);
    const uint64_t cookies = dir->cookies;
    /* A listing that is in progress must not meet the new entries. */
    for (uint32_t row = 0; coming && row < coming->used; row++)
        table_rows(coming)[row].cookie += cookies;
    adopt_table(dir, coming, cookies + other->cookies);
    adopt_table(other, leaving, cookies);
}

static void relink(struct table *from, struct table *to, struct dentry *entry, uint64_t *cookies)
{
    table_remove(from, entry);
    table_append(to, entry, DCACHE_COOKIE_FIRST + (*cookies)++);
}

int dcache_transfer(struct tree *tree, struct node *from, struct node *to, uint64_t kept)
{
    const uint64_t own = dcache_count(to);
    if (dcache_reserve(tree, from, own) || dcache_reserve(tree, to, kept))
        return -ENOMEM;
    struct table *const moving = dcache_table(from);
    struct table *const other = dcache_table(to);
    uint64_t cookies = MAX(from->cookies, to->cookies);

    for (uint64_t i = 0; i < kept; i++)
        relink(moving, other,
               table_entry(table_previous(moving, &table_rows(moving)[moving->used])), &cookies);
    uint32_t row = 0;
    for (uint64_t i = 0; i < own; i++)
        relink(other, moving, dcache_each(to, &row), &cookies);
    from->cookies = to->cookies = cookies;
    atomic_store_explicit(&to->table, moving, memory_order_release);
    atomic_store_explicit(&from->table, other, memory_order_release);
    return 0;
}

const struct node *dcache_child_towards(const struct node *dir, const struct node *below)
{
    /* below may be removed meanwhile, and then its ancestors too. */
    rcu_section_begin();
    while (below) {
        const struct node *const parent = atomic_load(&below->parent);
        if (parent == dir)
            break;
        below = parent == below ? NULL : parent;
    }
    rcu_section_end();
    return below;
}

struct dentry *dcache_next(struct node *dir, struct dcache_cursor *cursor)
{
    rwlock_assert_held(&dir->lock);
    struct table *const table = dcache_table(dir);
    if (!table)
        return NULL;

    const struct table_row *const rows = table_rows(table);
    const struct table_row *row;
    if (!cursor->cookie)
        row = table_previous(table, &rows[table->used]);
    else if (cursor->row < table->used && rows[cursor->row].cookie == cursor->cookie)
        row = table_previous(table, &rows[cursor->row]);
    else
        row = table_before(table, cursor->cookie);
    if (!row)
        return NULL;
    *cursor = (struct dcache_cursor){row->cookie, (uint32_t)(row - rows)};
    return table_entry(row);
}

struct dentry *dcache_each(const struct node *dir, uint32_t *row)
{
    const struct table *const table = dcache_table(dir);
    while (table && *row < table->used) {
        struct dentry *const entry = table_entry(&table_rows(table)[(*row)++]);
        if (entry)
            return entry;
    }
    return NULL;
}
