#include "dcache/find.h"
#include "tests/unit/bare.h"
#include "tests/unit/rig.h"

/* The linker cannot stand in front of an inline lookup, so this walk is built to call for each. */
#define dcache_find_rcu_inline dcache_find_rcu
#include "walk/walk.c" // NOLINT(bugprone-suspicious-include)

enum {
    ROOT = 1,
    TOP,
    SUB,
    LEAF,
    LINK,
};

static void add_link(struct tree *tree, struct node *dir, const char *name, const char *target)
{
    bare_add(tree, dir, name, bare_node(tree, NODE_SYMLINK, LINK, target));
}

static struct tree *sample_tree(void)
{
    struct tree *const tree = bare_new();
    struct node *const root = tree->root;
    struct node *const dir = bare_add(tree, root, "d", bare_node(tree, NODE_DIRECTORY, TOP, NULL));
    struct node *const sub = bare_add(tree, dir, "s", bare_node(tree, NODE_DIRECTORY, SUB, NULL));
    bare_add(tree, sub, "f", bare_node(tree, NODE_OTHER, LEAF, NULL));
    bare_add(tree, root, "...", bare_node(tree, NODE_OTHER, LEAF, NULL));
    add_link(tree, root, "to-sub", "d/s");
    add_link(tree, root, "to-file", "to-sub/f");
    add_link(tree, root, "to-file-slash", "d/s/f/");
    add_link(tree, root, "dangling", "d/new");
    add_link(tree, root, "loop", "loop");
    add_link(tree, sub, "up", "..");
    add_link(tree, sub, "top", "/");
    add_link(tree, sub, "absolute", "//d/./s//f");
    return tree;
}

/* The inode number or the error, on which both kinds of walk must agree. */
static int resolve(struct tree *tree, const char *path, enum walk_follow follow)
{
    uint64_t ino = 0;
    struct node_attr attr;
    struct node *node;
    const int rc = walk_attr(tree, path, follow, &ino, &attr);
    g_assert_cmpint(walk_node(tree, path, follow, &node), ==, rc);
    if (rc)
        return rc;
    g_assert_cmpuint(node->ino, ==, ino);
    g_assert_cmpuint(attr.size, ==, ino);
    node_put(tree, node);
    return (int)ino;
}

/* What the stand-ins for the two lookups do besides. */
static struct {
    GString *trace;     /* gets each name, in brackets if the lookup locked */
    unsigned countdown; /* lock-free lookups until the entry found is renamed onto; 0 for never */
    bool late;          /* disturb the entry before that one, which the walk has passed */
    struct node *last_dir;
    struct dentry *last_entry;
} spy;

WRAPPED(dcache_find_rcu);
WRAPPED(dcache_lookup_locked);

struct dentry *__wrap_dcache_find_rcu(const struct tree *tree, const struct node *dir,
                                      struct name name, uint32_t *seq)
{
    struct dentry *const entry = __real_dcache_find_rcu(tree, dir, name, seq);
    if (spy.trace)
        g_string_append_len(spy.trace, name.bytes, (ssize_t)name.length);
    if (!spy.late || spy.countdown != 1) {
        spy.last_dir = (struct node *)dir;
        spy.last_entry = entry;
    }
    if (spy.countdown && !--spy.countdown && spy.last_entry) {
        g_assert_true(rwlock_try_lock(&spy.last_dir->lock));
        dcache_replace(spy.last_dir, spy.last_entry, dentry_node(spy.last_entry));
        rwlock_unlock(&spy.last_dir->lock);
    }
    return entry;
}

struct node *__wrap_dcache_lookup_locked(const struct tree *tree, struct node *dir,
                                         struct name name)
{
    if (spy.trace)
        g_string_append_printf(spy.trace, "[%.*s]", (int)name.length, name.bytes);
    return __real_dcache_lookup_locked(tree, dir, name);
}

static const struct {
    const char *path;
    int followed, not_followed;
} cases[] = {
    {"", -ENOENT, -ENOENT},
    {"/", ROOT, ROOT},
    {"/../..", ROOT, ROOT},
    {"...", LEAF, LEAF},
    {"d/s/f", LEAF, LEAF},
    {"///d//s///f", LEAF, LEAF},
    {"./d/./s/.", SUB, SUB},
    {"d/s//", SUB, SUB},
    {"d/s/../s/..", TOP, TOP},
    {"d/missing", -ENOENT, -ENOENT},
    {"d/missing/..", -ENOENT, -ENOENT},
    {"d/s/f/", -ENOTDIR, -ENOTDIR},
    {"d/s/f/.", -ENOTDIR, -ENOTDIR},
    {"d/s/f/..", -ENOTDIR, -ENOTDIR},
    {"d/s/f/x", -ENOTDIR, -ENOTDIR},
    {"to-sub", SUB, LINK},
    {"to-sub/", SUB, SUB},
    {"to-sub/..", TOP, TOP},
    {"to-sub/up", TOP, LINK},
    {"to-sub/up/s/top/d", TOP, TOP},
    {"to-sub/absolute", LEAF, LINK},
    {"to-file", LEAF, LINK},
    {"to-file/", -ENOTDIR, -ENOTDIR},
    {"to-file-slash", -ENOTDIR, LINK},
    {"dangling", -ENOENT, LINK},
    {"loop", -ELOOP, LINK},
    {"loop/x", -ELOOP, -ELOOP},
};

static void paths_resolve_as_posix_says(void)
{
    struct tree *const tree = sample_tree();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("%s", cases[i].path);
        g_assert_cmpint(resolve(tree, cases[i].path, WALK_FOLLOW), ==, cases[i].followed);
        g_assert_cmpint(resolve(tree, cases[i].path, WALK_NOFOLLOW), ==, cases[i].not_followed);
    }
    bare_free(tree);
}

static void they_resolve_alike_wherever_the_walk_is_disturbed(void)
{
    struct tree *const tree = sample_tree();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (unsigned moment = 2; moment < 24; moment++) {
            spy.last_entry = NULL;
            spy.late = moment % 2;
            spy.countdown = moment / 2;
            g_assert_cmpint(resolve(tree, cases[i].path, WALK_FOLLOW), ==, cases[i].followed);
        }
    }
    spy.countdown = 0;
    bare_free(tree);
}

static void a_walk_disturbed_at_a_component_goes_on_from_it(void)
{
    /* A change shows at the next lookup, which is tried once more before the walk falls back. */
    static const char *const traces[] = {"abcde",          "abb[a][b][c][d][e]", "abcc[b][c][d][e]",
                                         "abcdd[c][d][e]", "abcdee[d][e]",       "abcde[e]"};
    struct tree *const tree = bare_new();
    struct node *dir = tree->root;
    for (char name[] = "a"; *name <= 'e'; ++*name)
        dir = bare_add(tree, dir, name, bare_node(tree, NODE_DIRECTORY, (uint64_t)*name, NULL));

    for (unsigned component = 0; component < G_N_ELEMENTS(traces); component++) {
        uint64_t ino;
        struct node_attr attr;
        spy.trace = g_string_new(NULL);
        spy.late = false;
        spy.countdown = component;
        assert_ok(walk_attr(tree, "a/b/c/d/e", WALK_FOLLOW, &ino, &attr));
        g_assert_cmpuint(ino, ==, 'e');
        g_assert_cmpstr(spy.trace->str, ==, traces[component]);
        g_string_free(g_steal_pointer(&spy.trace), TRUE);
    }
    bare_free(tree);
}

static void forty_symlinks_are_followed_and_no_more(void)
{
    static char names[WALK_LINKS_MAX + 2][8];
    static char targets[WALK_LINKS_MAX + 2][12];
    struct tree *const tree = sample_tree();
    g_autoptr(GString) chain = g_string_new("d");

    /* Each link's target goes on after the link inside it, so all forty are open at once. */
    strcpy(names[0], "d");
    for (int count = 1; count <= WALK_LINKS_MAX + 1; count++) {
        snprintf(names[count], sizeof *names, "l%d", (uint8_t)count);
        snprintf(targets[count], sizeof *targets, "%.7s/.", names[count - 1]);
        add_link(tree, tree->root, names[count], targets[count]);
        g_string_append(chain, "/s/up");

        g_autofree char *nested = g_strconcat(names[count], "/.", NULL);
        const int expected = count <= WALK_LINKS_MAX ? TOP : -ELOOP;
        g_assert_cmpint(resolve(tree, nested, WALK_FOLLOW), ==, expected);
        g_assert_cmpint(resolve(tree, chain->str, WALK_FOLLOW), ==, expected);
    }
    bare_free(tree);
}

static void names_and_paths_have_their_longest_lengths(void)
{
    struct tree *const tree = bare_new();
    g_autofree char *name = g_strnfill(NAME_LENGTH_MAX + 1, 'n');
    g_autofree char *path = g_strnfill(PATH_MAX, '/');
    bare_add(tree, tree->root, name + 1, bare_node(tree, NODE_OTHER, LEAF, NULL));
    g_assert_cmpint(resolve(tree, name + 1, WALK_FOLLOW), ==, LEAF);
    assert_fails(resolve(tree, name, WALK_FOLLOW), ENAMETOOLONG);
    g_assert_cmpint(resolve(tree, path + 1, WALK_FOLLOW), ==, ROOT);
    assert_fails(resolve(tree, path, WALK_FOLLOW), ENAMETOOLONG);

    struct walk_place place;
    assert_fails(walk_parent(tree, name, WALK_FOLLOW, &place), ENAMETOOLONG);
    bare_free(tree);
}

static void a_walk_to_the_parent_stops_before_the_last_component(void)
{
    static const struct {
        const char *path, *name;
        enum walk_follow follow;
        uint64_t dir;
        enum walk_last last;
        bool slash;
    } places[] = {
        {"/", "", WALK_NOFOLLOW, ROOT, WALK_ROOT, false},
        {"d/new", "new", WALK_NOFOLLOW, TOP, WALK_NAME, false},
        {"to-sub/new//", "new", WALK_NOFOLLOW, SUB, WALK_NAME, true},
        {"d/.", ".", WALK_NOFOLLOW, TOP, WALK_DOT, false},
        {"d/s/../", "..", WALK_NOFOLLOW, SUB, WALK_DOTDOT, true},
        {"dangling/", "dangling", WALK_NOFOLLOW, ROOT, WALK_NAME, true},
        {"dangling", "new", WALK_FOLLOW, TOP, WALK_NAME, false},
        {"dangling/", "new", WALK_FOLLOW, TOP, WALK_NAME, true},
        {"to-file", "f", WALK_FOLLOW, SUB, WALK_NAME, false},
    };
    struct tree *const tree = sample_tree();
    struct walk_place place;
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        assert_ok(walk_parent(tree, places[i].path, places[i].follow, &place));
        g_assert_cmpstr(place.name, ==, places[i].name);
        g_assert_cmpuint(place.dir->ino, ==, places[i].dir);
        g_assert_cmpint(place.last, ==, places[i].last);
        g_assert_cmpint(place.slash, ==, places[i].slash);
        node_put(tree, place.dir);
    }
    assert_fails(walk_parent(tree, "to-file/x", WALK_NOFOLLOW, &place), ENOTDIR);
    assert_fails(walk_parent(tree, "missing/x", WALK_NOFOLLOW, &place), ENOENT);
    assert_fails(walk_parent(tree, "loop", WALK_FOLLOW, &place), ELOOP);
    bare_free(tree);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("walk", paths_resolve_as_posix_says);
    TEST("walk", they_resolve_alike_wherever_the_walk_is_disturbed);
    TEST("walk", a_walk_disturbed_at_a_component_goes_on_from_it);
    TEST("walk", forty_symlinks_are_followed_and_no_more);
    TEST("walk", names_and_paths_have_their_longest_lengths);
    TEST("walk", a_walk_to_the_parent_stops_before_the_last_component);
    return g_test_run();
}
