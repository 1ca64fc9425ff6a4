#include "base/rcu.h"
#include "dcache/table.h"
#include "tests/unit/bare.h"
#include "tests/unit/rig.h"
#include "walk/subtree.h"

struct label {
    char text[16];
};

static struct label label_of(unsigned number)
{
    struct label label;
    snprintf(label.text, sizeof label.text, "%u", number);
    return label;
}

/* The root gets files whose names and inode numbers are 0 to count - 1. */
static struct tree *tree_with(unsigned count)
{
    struct tree *const tree = bare_new();
    for (unsigned i = 0; i < count; i++)
        bare_add(tree, tree->root, label_of(i).text, bare_node(tree, NODE_OTHER, i, NULL));
    return tree;
}

static struct dentry *entry_for(const struct tree *tree, unsigned number)
{
    return dcache_find(tree, tree->root, name_of(label_of(number).text));
}

static void a_directory_agrees_with_a_set_of_names(void)
{
    bool present[500] = {false};
    uint64_t count = 0;
    struct tree *const tree = bare_new();
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);

    for (unsigned step = 0; step < 40000; step++) {
        const unsigned number = rig_below(rand, G_N_ELEMENTS(present));
        const struct dentry *const entry = entry_for(tree, number);
        g_assert_cmpint(entry != NULL, ==, present[number]);
        g_assert_true(!entry || dentry_node(entry)->ino == number);

        /* It fills and drains by turns, so the table both grows and shrinks. */
        const bool wanted = (rig_below(rand, 20) == 0) == step / 4000 % 2;
        if (wanted && !entry)
            bare_add(tree, tree->root, label_of(number).text,
                     bare_node(tree, NODE_OTHER, number, NULL));
        else if (!wanted && entry)
            bare_remove(tree, tree->root, label_of(number).text);
        count = count + wanted - present[number];
        present[number] = wanted;
        g_assert_cmpuint(dcache_count(tree->root), ==, count);
    }
    bare_free(tree);
}

static void names_with_one_hash_are_told_apart(void)
{
    struct tree *const tree = bare_new();
    g_autoptr(GHashTable) hashes = g_hash_table_new(NULL, NULL);
    unsigned pair[2] = {0, 0};
    tree->seed = 1;
    while (!pair[0]) {
        struct dentry *const entry = dcache_entry_new(tree, name_of(label_of(++pair[1]).text));
        pair[0] = GPOINTER_TO_UINT(g_hash_table_lookup(hashes, GUINT_TO_POINTER(entry->hash)));
        g_hash_table_insert(hashes, GUINT_TO_POINTER(entry->hash), GUINT_TO_POINTER(pair[1]));
        dcache_entry_discard(tree, entry);
    }

    for (unsigned i = 0; i < 2; i++) {
        g_assert_null(entry_for(tree, pair[i]));
        bare_add(tree, tree->root, label_of(pair[i]).text, bare_node(tree, NODE_OTHER, i, NULL));
    }
    bare_remove(tree, tree->root, label_of(pair[0]).text);
    g_assert_null(entry_for(tree, pair[0]));
    g_assert_cmpuint(dentry_node(entry_for(tree, pair[1]))->ino, ==, 1);
    bare_free(tree);
}

static void an_emptied_directory_gives_its_table_back(void)
{
    struct tree *const tree = tree_with(5000);
    for (unsigned i = 1; i < 5000; i++)
        bare_remove(tree, tree->root, label_of(i).text);
    g_assert_cmpuint(tree->root->table->capacity, <=, 32);
    g_assert_nonnull(entry_for(tree, 0));
    bare_free(tree);
}

static struct dentry *next_entry(struct node *dir, struct dcache_cursor *cursor)
{
    rwlock_lock(&dir->lock);
    struct dentry *const entry = dcache_next(dir, cursor);
    rwlock_unlock(&dir->lock);
    return entry;
}

static void a_listing_resumes_at_any_cookie_even_a_removed_one(void)
{
    uint64_t cookies[300];
    const unsigned count = G_N_ELEMENTS(cookies);
    struct tree *const tree = tree_with(count);
    struct dcache_cursor cursor = {0};
    for (unsigned i = count; i--;) {
        g_assert_cmpuint(dentry_node(next_entry(tree->root, &cursor))->ino, ==, i);
        g_assert_cmpuint(cursor.cookie, >=, DCACHE_COOKIE_FIRST);
        cookies[i] = cursor.cookie;
    }
    g_assert_null(next_entry(tree->root, &cursor));

    /* The first pass leaves gaps, and the second makes the table shrink. */
    for (unsigned kept = 3; kept <= 30; kept *= 10) {
        for (unsigned i = 0; i < count; i++)
            if (i % kept && entry_for(tree, i))
                bare_remove(tree, tree->root, label_of(i).text);
        for (unsigned i = 1; i < count; i++) {
            cursor = (struct dcache_cursor){.cookie = cookies[i]};
            const unsigned next = (i - 1) / kept * kept;
            g_assert_cmpuint(dentry_node(next_entry(tree->root, &cursor))->ino, ==, next);
            g_assert_cmpuint(cursor.cookie, ==, cookies[next]);
        }
    }
    bare_free(tree);
}

static void a_listing_ends_while_its_entries_are_renamed(void)
{
    struct tree *const tree = tree_with(100);
    struct dcache_cursor cursor = {0};
    unsigned listed = 0;
    for (const struct dentry *entry; (entry = next_entry(tree->root, &cursor)); listed++) {
        const unsigned number = (unsigned)dentry_node(entry)->ino;
        g_assert_cmpuint(number, ==, 99 - listed);
        bare_move(tree, tree->root, label_of(number).text, tree->root, label_of(number + 100).text,
                  false);
    }
    g_assert_cmpuint(listed, ==, 100);
    bare_free(tree);
}

static void move_0_over_1(void *context, unsigned number, GRand *rand)
{
    (void)number, (void)rand;
    struct tree *const tree = context;
    bare_move(tree, tree->root, "0", tree->root, "1", false);
}

static void a_reader_can_tell_which_entries_a_rename_changed(void)
{
    struct tree *const tree = tree_with(3);
    const struct dentry *entries[3];
    uint32_t seqs[3];

    rcu_section_begin();
    for (unsigned i = 0; i < 3; i++)
        entries[i] = dcache_find_rcu(tree, tree->root, name_of(label_of(i).text), &seqs[i]);
    struct node *const replaced = dentry_node(entries[1]);
    rig_threads(1, move_0_over_1, tree);

    g_assert_false(dentry_unchanged(entries[0], seqs[0]));
    g_assert_false(dentry_unchanged(entries[0], entries[0]->seq));
    g_assert_false(dentry_unchanged(entries[1], seqs[1]));
    g_assert_true(dentry_unchanged(entries[1], entries[1]->seq));
    g_assert_true(dentry_unchanged(entries[2], seqs[2]));
    g_assert_cmpuint(dentry_node(entries[1])->ino, ==, 0);
    g_assert_false(node_try_get(replaced));
    rcu_section_end();
    bare_free(tree);
}

static struct node *add_dir(struct tree *tree, struct node *dir, const char *name)
{
    return bare_add(tree, dir, name, bare_node(tree, NODE_DIRECTORY, 0, NULL));
}

static void ancestry_follows_a_moved_directory(void)
{
    struct tree *const tree = bare_new();
    struct node *const a = add_dir(tree, tree->root, "a");
    struct node *const b = add_dir(tree, tree->root, "b");
    struct node *const c = add_dir(tree, a, "c");
    g_assert_true(dcache_child_towards(tree->root, c) == a);
    g_assert_null(dcache_child_towards(b, c));
    g_assert_null(dcache_child_towards(c, a));

    bare_move(tree, a, "c", b, "c", false);
    g_assert_true(dcache_child_towards(b, c) == c);
    g_assert_null(dcache_child_towards(a, c));
    bare_free(tree);
}

static void a_subtree_is_visited_parents_first_and_oldest_first(void)
{
    struct tree *const tree = bare_new();
    struct node *const a = add_dir(tree, tree->root, "a");
    add_dir(tree, tree->root, "e");
    add_dir(tree, add_dir(tree, a, "b"), "c");
    add_dir(tree, a, "d");

    g_autoptr(GString) order = g_string_new(NULL);
    struct subtree subtree = {0};
    void *parent;
    assert_ok(subtree_enter(&subtree, tree->root, tree->root));
    for (const struct dentry *entry; (entry = subtree_next(&subtree, &parent));) {
        g_assert_true(dentry_node(entry)->parent == parent);
        g_string_append(order, entry->name);
        assert_ok(subtree_enter(&subtree, dentry_node(entry), dentry_node(entry)));
    }
    subtree_end(&subtree);
    g_assert_cmpstr(order->str, ==, "abcde");
    bare_free(tree);
}

static void a_listing_meets_no_entry_that_an_exchange_brings(void)
{
    struct tree *const tree = tree_with(10);
    struct node *const root = tree->root;
    struct node *const other = bare_node(tree, NODE_DIRECTORY, 100, NULL);
    struct node *const sub =
        bare_add(tree, other, "sub", bare_node(tree, NODE_DIRECTORY, 101, NULL));
    struct dcache_cursor cursor = {0};

    rwlock_lock(&root->lock);
    g_assert_nonnull(dcache_next(root, &cursor));
    dcache_exchange(root, other);
    g_assert_null(dcache_next(root, &cursor));
    g_assert_true(dentry_node(dcache_next(root, &(struct dcache_cursor){0})) == sub);
    rwlock_unlock(&root->lock);
    g_assert_true(sub->parent == root);
    g_assert_cmpuint(dcache_count(other), ==, 10);

    bare_add(tree, root, "other", other);
    bare_free(tree);
}

static void a_transfer_leaves_the_newest_entries_and_lists_the_rest_as_oldest(void)
{
    struct tree *const tree = tree_with(100);
    struct node *const root = tree->root;
    struct node *const moved =
        bare_add(tree, root, "moved", bare_node(tree, NODE_DIRECTORY, 200, NULL));
    struct node *const other =
        bare_add(tree, root, "other", bare_node(tree, NODE_DIRECTORY, 201, NULL));
    struct node *const own =
        bare_add(tree, other, "own", bare_node(tree, NODE_DIRECTORY, 202, NULL));

    for (int round = 0; round < 300; round++) {
        g_assert_cmpint(dcache_transfer(tree, root, other, 1), ==, 0);
        g_assert_cmpuint(dcache_count(root), ==, 1);
        g_assert_cmpuint(dcache_count(other), ==, 102);
        g_assert_true(dentry_node(dcache_find(tree, root, name_of("other"))) == other);

        struct dcache_cursor cursor = {0};
        rwlock_lock(&other->lock);
        g_assert_true(dentry_node(dcache_next(other, &cursor)) == own);
        cursor.row = UINT32_MAX;
        g_assert_true(dentry_node(dcache_next(other, &cursor)) == moved);
        rwlock_unlock(&other->lock);

        g_assert_cmpint(dcache_transfer(tree, other, root, 1), ==, 0);
        g_assert_true(dentry_node(dcache_find(tree, root, name_of("moved"))) == moved);
    }
    bare_free(tree);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("table", a_directory_agrees_with_a_set_of_names);
    TEST("table", names_with_one_hash_are_told_apart);
    TEST("table", an_emptied_directory_gives_its_table_back);
    TEST("cookies", a_listing_resumes_at_any_cookie_even_a_removed_one);
    TEST("cookies", a_listing_ends_while_its_entries_are_renamed);
    TEST("cookies", a_listing_meets_no_entry_that_an_exchange_brings);
    TEST("cookies", a_transfer_leaves_the_newest_entries_and_lists_the_rest_as_oldest);
    TEST("rename", a_reader_can_tell_which_entries_a_rename_changed);
    TEST("rename", ancestry_follows_a_moved_directory);
    TEST("subtree", a_subtree_is_visited_parents_first_and_oldest_first);
    return g_test_run();
}
