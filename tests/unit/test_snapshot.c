#include "fs/core/export.h"
#include "fs/core/xattr.h"
#include "fs/snapshot/frozen.h"
#include "fs/snapshot/snapshot.h"
#include "tests/unit/rig.h"

static struct rcufs *sample(struct rig_config config)
{
    struct rcufs *const rig = rig_new(config);
    assert_ok(rcufs_mkdir(rig, "a", 0750));
    assert_ok(rcufs_mkdir(rig, "a/b", 0700));
    rig_put_text(rig, "a/f", "first");
    rig_put_text(rig, "a/b/g", "second");
    assert_ok(rcufs_truncate(rig, "a/b/g", 3 * BLOCK));
    assert_ok(rcufs_link(rig, "a/f", "a/b/f"));
    assert_ok(rcufs_symlink(rig, "b/g", "a/l"));
    assert_ok(rig_set_xattr(rig, "a/f", "user.x", "x", 1));
    assert_ok(rig_set_acl(rig, "a/b", XATTR_ACL_DEFAULT, "u7 U7 g5 m7 o5"));
    return rig;
}

#define SAMPLE_INODES 7

static void a_clone_keeps_everything_and_is_independent(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    g_autofree char *original = rig_describe(rig, "a", 0);
    const uint64_t used = rig_usage(rig).used;
    assert_ok(rcufs_clone(rig, "a", "copy"));
    rig_expect_tree(rig, "copy", 0, original);
    g_assert_cmpuint(rig_usage(rig).used, <, used + PAGE);
    g_assert_cmpuint(rig_stat(rig, "copy/f").st_ino, ==, rig_stat(rig, "copy/b/f").st_ino);
    g_assert_cmpuint(rig_stat(rig, "copy/f").st_ino, !=, rig_stat(rig, "a/f").st_ino);

    rig_put_text(rig, "copy/f", "changed");
    assert_ok(rcufs_unlink(rig, "copy/b/g"));
    rig_expect_tree(rig, "a", 0, original);
    rig_free(rig);
}

static void a_directory_can_be_cloned_into_itself(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    g_autofree char *original = rig_describe(rig, "/", 0);
    assert_ok(rcufs_clone(rig, "/", "a/b/all"));
    rig_expect_tree(rig, "a/b/all", 0, original);
    assert_ok(rcufs_clone(rig, "a/b", "part"));
    g_assert_cmpuint(rig_stat(rig, "part/f").st_nlink, ==, 1);
    rig_free(rig);
}

static void a_copy_that_does_not_fit_leaves_nothing(void)
{
    struct rcufs *const rig = sample((struct rig_config){.nr_inodes = 2 * SAMPLE_INODES - 2});
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    assert_fails(rcufs_clone(rig, "a", "copy"), ENOSPC);
    assert_fails(rcufs_clone(rig, "a/f", "a/l"), EEXIST);
    assert_fails(rcufs_snapshot(rig, "name"), ENOSPC);
    assert_fails(rcufs_rollback(rig, "name"), ENOENT);
    rig_expect_tree(rig, "/", DESCRIBE_ALL, before);
    g_assert_cmpuint(rig_usage(rig).inodes, ==, SAMPLE_INODES);
    rig_free(rig);
}

static void a_save_in_progress_takes_no_inodes(void)
{
    struct rcufs *const rig = sample((struct rig_config){.nr_inodes = SAMPLE_INODES + 1});
    struct inode *root;
    uint64_t changes;
    assert_ok(frozen_take(rig->fs, fs_root(rig->fs), NULL, false, &root, &changes));
    assert_ok(rcufs_mkdir(rig, "new", 0755));
    g_assert_cmpuint(fs_change_count(rig->fs), >, changes);
    frozen_drop(rig->fs, root);
    rig_free(rig);
}

static int append_name(void *names, const char *name)
{
    g_string_append_printf(names, "%s,", name);
    return 0;
}

static void snapshots_are_named_listed_and_deleted(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    g_autofree char *longest = g_strnfill(SNAPSHOT_NAME_MAX + 1, 'n');
    const char *const invalid[] = {"", "new\nline", "\xff", longest};
    for (size_t i = 0; i < G_N_ELEMENTS(invalid); i++)
        assert_fails(rcufs_snapshot(rig, invalid[i]), EINVAL);
    assert_ok(rcufs_snapshot(rig, "z"));
    assert_ok(rcufs_snapshot(rig, longest + 1));
    assert_ok(rcufs_snapshot(rig, "a/é b"));
    assert_fails(rcufs_snapshot(rig, "z"), EEXIST);
    assert_ok(rcufs_snapshot_delete(rig, longest + 1));
    assert_fails(rcufs_snapshot_delete(rig, longest + 1), ENOENT);

    g_autoptr(GString) names = g_string_new(NULL);
    assert_ok(rcufs_snapshot_list(rig, append_name, names));
    g_assert_cmpstr(names->str, ==, "z,a/é b,");
    rig_free(rig);
}

static void pick_path(GRand *rand, char *path)
{
    for (unsigned depth = rig_below(rand, 3); depth; depth--)
        path = stpcpy(path, g_rand_boolean(rand) ? "a/" : "b/");
    *path++ = "abfg"[rig_below(rand, 4)];
    *path = '\0';
}

static int change_something(struct rcufs *rig, GRand *rand)
{
    char path[8];
    char other[8];
    struct rcufs_file *file;
    pick_path(rand, path);
    pick_path(rand, other);
    const uint32_t value = g_rand_int(rand);

    switch (value % 10) {
    case 0:
        return rcufs_mkdir(rig, path, 0755);
    case 1:
        return rcufs_unlink(rig, path) ? rcufs_rmdir(rig, path) : 0;
    case 2:
        return rcufs_link(rig, path, other);
    case 3:
    case 4:
        return rcufs_rename(rig, path, other);
    case 5:
        return rig_rename(rig, path, other, RENAME_EXCHANGE);
    case 6:
        return rcufs_chmod(rig, path, value >> 23);
    case 7:
        return rig_set_xattr(rig, path, "user.x", &value, sizeof value);
    case 8:
        return rig_usage(rig).inodes < 200 ? rcufs_clone(rig, path, other) : -ENOSPC;
    default:
        if (rcufs_open(rig, path, O_WRONLY | O_CREAT, 0644, &file))
            return -ENOENT;
        g_assert_cmpint(rcufs_pwrite(file, &value, sizeof value, value >> 20), ==, sizeof value);
        return rcufs_close(file);
    }
}

static void rollback_restores_any_snapshot_after_any_changes(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    g_autoptr(GRand) rand = g_rand_new_with_seed(6);
    char *states[4] = {NULL};
    unsigned changes = 0;

    for (unsigned round = 0; round < 1500; round++) {
        for (unsigned i = rig_below(rand, 40); i; i--)
            changes += !change_something(rig, rand);

        const unsigned which = rig_below(rand, G_N_ELEMENTS(states));
        const char name[] = {(char)('0' + which), '\0'};
        if (states[which] && g_rand_boolean(rand)) {
            assert_ok(rcufs_rollback(rig, name));
            rig_expect_tree(rig, "/", DESCRIBE_CTIME, states[which]);
            rig_check(rig);
            continue;
        }
        g_assert_cmpint(rcufs_snapshot_delete(rig, name), ==, states[which] ? 0 : -ENOENT);
        assert_ok(rcufs_snapshot(rig, name));
        g_free(states[which]);
        states[which] = rig_describe(rig, "/", DESCRIBE_CTIME);
    }
    g_assert_cmpuint(changes, >, 3000);
    for (size_t i = 0; i < G_N_ELEMENTS(states); i++)
        g_free(states[i]);
    rig_free(rig);
}

static int count_change(void *count, char status, const char *path)
{
    (void)status, (void)path;
    ++*(unsigned *)count;
    return 0;
}

/* Link counts, which a name outside changes, are the checker's to judge. */
static char *describe_alone(struct rcufs *rig, const char *dir)
{
    assert_ok(rcufs_clone(rig, dir, "alone"));
    char *const description = rig_describe(rig, "alone", 0);
    assert_ok(rcufs_remove(rig, "alone"));
    return description;
}

/* Files and directories cross the edges, so the trees come to have twins of one lineage. */
static void rollbacks_of_nested_directories_restore_each_its_own(void)
{
    static const char *const dirs[] = {"/", "a", "b", "a/b"};
    struct rcufs *const rig = sample((struct rig_config){0});
    g_autoptr(GRand) rand = g_rand_new_with_seed(7);
    g_autoptr(GHashTable) states = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    unsigned rollbacks = 0;

    for (unsigned round = 0; round < 6000; round++) {
        for (unsigned i = rig_below(rand, 12); i; i--)
            (void)change_something(rig, rand);
        const char *const dir = dirs[rig_below(rand, G_N_ELEMENTS(dirs))];
        const char name[] = {(char)('0' + rig_below(rand, 2)), '\0'};
        struct stat top;
        if (rcufs_lstat(rig, dir, &top) || !S_ISDIR(top.st_mode))
            continue;
        g_autofree char *key = g_strdup_printf("%ju %s", (uintmax_t)top.st_ino, name);
        const char *const state = g_hash_table_lookup(states, key);
        if (!state || !rig_below(rand, 3)) {
            assert_ok(rcufs_snapshot_at(rig, dir, name, RCUFS_REPLACE));
            g_hash_table_insert(states, g_steal_pointer(&key), describe_alone(rig, dir));

            continue;
        }
        unsigned changes = 0;
        assert_ok(rcufs_rollback_at(rig, dir, name));
        assert_ok(rcufs_diff(rig, dir, name, count_change, &changes));
        g_assert_cmpuint(changes, ==, 0);
        g_autofree char *now = describe_alone(rig, dir);
        g_assert_cmpstr(now, ==, state);
        rig_check(rig);
        rollbacks++;
    }
    g_assert_cmpuint(rollbacks, >, 1000);
    rig_free(rig);
}

static int append_change(void *lines, char status, const char *path)
{
    g_string_append_printf(lines, "%c %s,", status, path);
    return 0;
}

static void the_library_fills_compares_and_removes_a_directory(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    assert_fails(rcufs_clone_into(rig, "a/b", "a"), ENOTEMPTY);
    assert_ok(rcufs_mkdir(rig, "work", 0700));
    assert_fails(rcufs_snapshot_at(rig, "work", "s", 2), EINVAL);
    assert_fails(rcufs_snapshot_at(rig, "a/f", "s", 0), ENOTDIR);
    assert_ok(rcufs_snapshot_at(rig, "work", "s", 0));
    assert_ok(rcufs_clone_into(rig, "a", "work"));
    g_assert_cmpuint(rig_stat(rig, "work/f").st_ino, ==, rig_stat(rig, "work/b/f").st_ino);

    g_autoptr(GString) lines = g_string_new(NULL);
    assert_ok(rcufs_diff(rig, "work", "s", append_change, lines));
    assert_ok(rcufs_snapshot_list_at(rig, "work", append_name, lines));
    assert_ok(rcufs_snapshot_list(rig, append_name, lines));
    g_assert_cmpstr(lines->str, ==, "A b,A b/f,A b/g,A f,A l,s,");

    assert_fails(rcufs_remove(rig, "work/.."), EINVAL);
    assert_ok(rcufs_remove(rig, "work"));
    assert_ok(rcufs_remove(rig, "work/b"));
    g_assert_cmpuint(rig_usage(rig).inodes, ==, SAMPLE_INODES);
    rig_free(rig);
}

static void the_library_loads_a_new_directory_whole_or_not_at_all(void)
{
    struct rcufs *const rig = sample((struct rig_config){.nr_inodes = 3 * SAMPLE_INODES - 1});
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    g_autofree char *file = g_build_filename(dir, "a.tar", NULL);
    g_autofree char *expected = rig_describe(rig, "a", 0);
    assert_ok(rcufs_save(rig, file));
    assert_fails(rcufs_load_at(rig, file, "a"), EEXIST);
    assert_ok(rcufs_load_at(rig, file, "new"));
    rig_expect_tree(rig, "new/a", 0, expected);
    assert_fails(rcufs_load_at(rig, file, "more"), ENOSPC);
    g_assert_cmpuint(rig_usage(rig).inodes, ==, 2 * (uint64_t)SAMPLE_INODES);
    assert_ok(remove(file) || remove(dir));
    rig_free(rig);
}

static void rollback_replaces_only_changed_files_and_works_when_full(void)
{
    struct rcufs *const rig = sample((struct rig_config){.size = 4 * PAGE});
    const ino_t dir = rig_stat(rig, "a/b").st_ino;
    const ino_t unchanged = rig_stat(rig, "a/b/g").st_ino;
    const ino_t changed = rig_stat(rig, "a/f").st_ino;
    assert_ok(rcufs_snapshot(rig, "start"));

    struct rcufs_file *file;
    char bytes[8];
    assert_ok(rcufs_open(rig, "a/f", O_RDWR, 0, &file));
    g_assert_cmpint(rcufs_pwrite(file, "FIRST", 5, 0), ==, 5);
    assert_fails(rcufs_pwrite(file, "x", 1, PAGE), ENOSPC);
    assert_ok(rcufs_rename(rig, "a/b", "moved"));
    assert_ok(rcufs_rollback(rig, "start"));

    g_assert_cmpuint(rig_stat(rig, "a/b").st_ino, ==, dir);
    g_assert_cmpuint(rig_stat(rig, "a/b/g").st_ino, ==, unchanged);
    g_assert_cmpuint(rig_stat(rig, "a/f").st_ino, !=, changed);
    rig_expect_text(rig, "a/f", "first");
    g_assert_cmpint(rcufs_pread(file, bytes, sizeof bytes, 0), ==, 5);
    assert_ok(memcmp(bytes, "FIRST", 5));
    assert_ok(rcufs_close(file));
    rig_free(rig);
}

/* While this is set, a reader looks in before every change to a name. */
static struct rcufs *watched;
static unsigned looks;

static void stat_file(void *rig, unsigned number, GRand *rand)
{
    (void)number, (void)rand;
    g_assert_true(S_ISREG(rig_stat(rig, "a/b/g").st_mode));
    looks++;
}

static void look(void)
{
    if (watched)
        rig_threads(1, stat_file, watched);
}

WRAPPED(dcache_insert);
WRAPPED(dcache_replace);
WRAPPED(dcache_remove);

void __wrap_dcache_insert(struct node *dir, struct dentry *entry, struct node *node)
{
    look();
    __real_dcache_insert(dir, entry, node);
}

struct node *__wrap_dcache_replace(struct node *dir, struct dentry *entry, struct node *node)
{
    look();
    return __real_dcache_replace(dir, entry, node);
}

struct node *__wrap_dcache_remove(struct tree *tree, struct node *dir, struct dentry *entry)
{
    look();
    return __real_dcache_remove(tree, dir, entry);
}

static void a_restored_directory_is_whole_before_it_takes_its_name(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    assert_ok(rcufs_snapshot(rig, "start"));
    assert_ok(rcufs_clone(rig, "a/b", "other"));
    assert_ok(rcufs_unlink(rig, "a/b/f"));
    assert_ok(rcufs_unlink(rig, "a/b/g"));
    assert_ok(rcufs_rename(rig, "other", "a/b"));

    watched = rig;
    assert_ok(rcufs_rollback(rig, "start"));
    watched = NULL;
    g_assert_cmpuint(looks, >, 3);
    rig_free(rig);
}

static int hear_name(void *heard, struct inode *dir, struct name name)
{
    (void)dir;
    g_string_append_printf(heard, "%.*s ", (int)name.length, name.bytes);
    return 0;
}

static int hear_inode(void *heard, struct inode *inode)
{
    (void)heard;
    (void)inode;
    return 0;
}

static int refuse_inode(void *heard, struct inode *inode)
{
    (void)heard;
    (void)inode;
    return -ECANCELED;
}

static int hear_path(void *heard, struct inode *dir G_GNUC_UNUSED, const char *path)
{
    g_string_append_printf(heard, "%s ", path);
    return 0;
}

static void a_witness_hears_what_the_export_knows_and_can_call_it_off(void)
{
    struct rcufs *const rig = sample((struct rig_config){0});
    assert_ok(rcufs_snapshot(rig, "start"));
    rig_put_text(rig, "a/known", "");
    rig_put_text(rig, "a/unknown", "");
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    g_assert_true(export_begin(rig->fs));
    export_lend(rig->fs, rig_find(rig, "a"));
    export_lend(rig->fs, rig_find(rig, "a/known"));

    g_autoptr(GString) heard = g_string_new(NULL);
    assert_fails(
        snapshot_rollback(rig->fs, (struct snapshot_key){fs_root(rig->fs), .name = "start"}, NULL),
        EBUSY);
    assert_fails(snapshot_rollback(
                     rig->fs, (struct snapshot_key){fs_root(rig->fs), .name = "start"},
                     &(struct invalidator){hear_name, refuse_inode, hear_path, .context = heard}),
                 ECANCELED);
    rig_expect_tree(rig, "/", DESCRIBE_ALL, before);

    g_string_truncate(heard, 0);
    assert_ok(snapshot_rollback(
        rig->fs, (struct snapshot_key){fs_root(rig->fs), .name = "start"},
        &(struct invalidator){hear_name, hear_inode, hear_path, .context = heard}));
    g_assert_cmpstr(heard->str, ==, "known . ./a ");
    rig_free(rig);
}

/* Recursion would overflow the stack at either depth. `-m thorough` needs 2 GiB. */
#define LEVELS (g_test_thorough() ? 1000000U : 100000U)

static void *go_deep(void *argument)
{
    struct rcufs *const rig = argument;
    struct inode *dir = rig_find(rig, "/");
    for (unsigned level = 0; level < LEVELS; level++) {
        struct inode *const parent = dir;
        assert_ok(
            names_create(rig->fs, parent, name_of("d"), &(struct creation){.mode = S_IFDIR}, &dir));
        inode_put(rig->fs, parent);
    }
    assert_ok(rcufs_snapshot(rig, "deep"));
    assert_ok(rcufs_clone(rig, "d", "clone"));
    g_assert_cmpuint(rig_usage(rig).inodes, ==, 3 * LEVELS + 2);
    assert_fails(names_rename(rig->fs, &(struct renaming){.from_dir = fs_root(rig->fs),
                                                          .to_dir = dir,
                                                          .from = name_of("d"),
                                                          .to = name_of("d")}),
                 EINVAL);
    inode_put(rig->fs, dir);
    assert_ok(rcufs_rollback(rig, "deep"));
    g_assert_cmpuint(rig_usage(rig).inodes, ==, 2 * LEVELS + 2);
    g_assert_cmpuint(fs_free(rig->fs), ==, 0);
    return NULL;
}

static void a_very_deep_tree_needs_no_more_stack_than_a_shallow_one(void)
{
    g_autofree struct rcufs *rig = rig_new((struct rig_config){0});
    pthread_attr_t attributes;
    pthread_t thread;
    assert_ok(pthread_attr_init(&attributes));
    assert_ok(pthread_attr_setstacksize(&attributes, 256 * KIB));
    assert_ok(pthread_create(&thread, &attributes, go_deep, rig));
    assert_ok(pthread_join(thread, NULL));
    pthread_attr_destroy(&attributes);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("clone", a_clone_keeps_everything_and_is_independent);
    TEST("clone", a_directory_can_be_cloned_into_itself);
    TEST("clone", a_copy_that_does_not_fit_leaves_nothing);
    TEST("snapshot", a_save_in_progress_takes_no_inodes);
    TEST("snapshot", snapshots_are_named_listed_and_deleted);
    TEST("rollback", rollback_restores_any_snapshot_after_any_changes);
    TEST("rollback", rollbacks_of_nested_directories_restore_each_its_own);
    TEST("subtree", the_library_fills_compares_and_removes_a_directory);
    TEST("subtree", the_library_loads_a_new_directory_whole_or_not_at_all);
    TEST("rollback", rollback_replaces_only_changed_files_and_works_when_full);
    TEST("rollback", a_restored_directory_is_whole_before_it_takes_its_name);
    TEST("rollback", a_witness_hears_what_the_export_knows_and_can_call_it_off);
    TEST("depth", a_very_deep_tree_needs_no_more_stack_than_a_shallow_one);
    return g_test_run();
}
