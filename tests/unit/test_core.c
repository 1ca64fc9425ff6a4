#include "fs/core/check.h"
#include "fs/core/export.h"
#include "tests/unit/rig.h"

static struct rcufs *sample(uint64_t nr_inodes)
{
    struct rcufs *const rig = rig_new((struct rig_config){.nr_inodes = nr_inodes});
    assert_ok(rcufs_mkdir(rig, "dir", 0755));
    assert_ok(rcufs_mkdir(rig, "dir/sub", 0755));
    rig_put_text(rig, "dir/sub/inner", "inner");
    rig_put_text(rig, "file", "file");
    return rig;
}

#define SAMPLE_INODES 5

static void a_refused_rename_changes_nothing(void)
{
    static const struct {
        const char *from, *to;
        unsigned flags;
        int error;
    } cases[] = {
        {"file", "dir/sub/inner", RENAME_NOREPLACE, EEXIST},
        {"file", "missing", RENAME_EXCHANGE, ENOENT},
        {"file", "dir", RENAME_EXCHANGE | RENAME_NOREPLACE, EINVAL},
        {"file", "dir", RENAME_EXCHANGE | RENAME_WHITEOUT, EINVAL},
        {"file", "new", 8, EINVAL},
        {"dir", "dir/sub/new", 0, EINVAL},
        {"dir/sub", "dir", 0, ENOTEMPTY},
        {"dir/sub/inner", "dir", RENAME_EXCHANGE, EINVAL},
        {"dir", "dir/sub/inner", RENAME_EXCHANGE, EINVAL},
        {"file", "dir", 0, EISDIR},
        {"dir", "file", 0, ENOTDIR},
        {"file", "new", RENAME_WHITEOUT, ENOSPC},
    };
    struct rcufs *const rig = sample(SAMPLE_INODES);
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fails(rig_rename(rig, cases[i].from, cases[i].to, cases[i].flags), cases[i].error);
    rig_expect_tree(rig, "/", DESCRIBE_ALL, before);
    rig_free(rig);
}

static void exchange_swaps_a_file_with_a_directory(void)
{
    struct rcufs *const rig = sample(0);
    assert_ok(rig_rename(rig, "file", "dir/sub", RENAME_EXCHANGE));
    rig_expect_text(rig, "dir/sub", "file");
    rig_expect_text(rig, "file/inner", "inner");
    g_assert_cmpuint(rig_stat(rig, "file/..").st_ino, ==, FS_ROOT_INO);
    g_assert_cmpuint(rig_stat(rig, "/").st_nlink, ==, 4);
    g_assert_cmpuint(rig_stat(rig, "dir").st_nlink, ==, 2);
    rig_free(rig);
}

static void a_whiteout_is_a_character_device_numbered_zero(void)
{
    struct rcufs *const rig = sample(0);
    assert_ok(rig_rename(rig, "file", "dir/sub/inner", RENAME_WHITEOUT));
    rig_expect_text(rig, "dir/sub/inner", "file");
    g_assert_cmpuint(rig_stat(rig, "file").st_mode, ==, S_IFCHR);
    g_assert_cmpuint(rig_stat(rig, "file").st_rdev, ==, 0);
    rig_free(rig);
}

static void a_temporary_file_can_be_named_but_a_removed_one_cannot(void)
{
    struct rcufs *const rig = sample(SAMPLE_INODES + 1);
    struct inode *const root = fs_root(rig->fs);
    struct inode *file;
    assert_ok(names_tmpfile(rig->fs, root, &(struct creation){.mode = S_IFREG}, &file));
    g_assert_true(fs_has_orphans(rig->fs));
    assert_ok(names_link(rig->fs, root, name_of("named"), file));
    g_assert_false(fs_has_orphans(rig->fs));
    assert_fails(names_link(rig->fs, root, name_of("again"), file), ENOSPC);
    g_assert_cmpuint(rig_stat(rig, "named").st_nlink, ==, 1);

    assert_ok(rcufs_unlink(rig, "named"));
    assert_fails(names_link(rig->fs, root, name_of("named"), file), ENOENT);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void nothing_can_be_put_in_a_removed_directory(void)
{
    struct rcufs *const rig = sample(0);
    assert_ok(rcufs_mkdir(rig, "gone", 0755));
    struct inode *const gone = rig_find(rig, "gone");
    struct inode *made;
    assert_ok(rcufs_rmdir(rig, "gone"));
    assert_fails(
        names_create(rig->fs, gone, name_of("x"), &(struct creation){.mode = S_IFREG}, &made),
        ENOENT);
    assert_fails(names_rename(rig->fs, &(struct renaming){.from_dir = fs_root(rig->fs),
                                                          .to_dir = gone,
                                                          .from = name_of("file"),
                                                          .to = name_of("x")}),
                 ENOENT);
    inode_put(rig->fs, gone);
    rig_free(rig);
}

static void the_kernel_keeps_a_removed_file_until_it_lets_go(void)
{
    struct rcufs *const rig = sample(0);
    g_assert_true(export_begin(rig->fs));
    g_assert_false(export_begin(rig->fs));
    struct inode *const file = rig_find(rig, "file");
    export_lend(rig->fs, file);
    export_lend(rig->fs, rig_find(rig, "file"));
    assert_ok(names_unlink(rig->fs, fs_root(rig->fs), name_of("file")));
    export_forget(rig->fs, file, 1);
    rig_check(rig);
    g_assert_cmpuint(rig_usage(rig).used, ==, 2 * PAGE);

    export_end(rig->fs);
    g_assert_cmpuint(rig_usage(rig).used, ==, PAGE);
    g_assert_cmpuint(rig_usage(rig).inodes, ==, SAMPLE_INODES - 1);
    rig_free(rig);
}

static void inode_numbers_are_never_reused(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < 1000; i++) {
        assert_ok(rcufs_mkdir(rig, "dir", 0755));
        g_assert_true(g_hash_table_add(seen, GSIZE_TO_POINTER(rig_stat(rig, "dir").st_ino)));
        assert_ok(rcufs_rmdir(rig, "dir"));
    }
    rig_free(rig);
}

static void a_long_symlink_is_charged_a_page(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.size = PAGE});
    g_autofree char *target = g_strnfill(128, 't');
    assert_ok(rcufs_symlink(rig, target, "first"));
    assert_fails(rcufs_symlink(rig, target, "second"), ENOSPC);
    assert_ok(rcufs_symlink(rig, target + 1, "second"));
    rig_free(rig);
}

static void the_size_can_change_but_not_below_what_is_used(void)
{
    struct rcufs *const rig = sample(0);
    struct statvfs figures;
    assert_fails(fs_resize(rig->fs, PAGE), EBUSY);
    assert_fails(fs_resize(rig->fs, 0), EINVAL);
    assert_ok(fs_resize(rig->fs, 2 * PAGE + 1));
    fs_statfs(rig->fs, &figures);
    g_assert_cmpuint(figures.f_blocks, ==, 3);
    g_assert_cmpuint(figures.f_bavail, ==, 1);
    assert_ok(fs_resize(rig->fs, 5 * KIB * MIB));
    g_assert_cmpuint(rig_usage(rig).size, ==, 5 * KIB * MIB);
    rig_free(rig);
}

static void a_bad_configuration_is_refused(void)
{
    static const struct fs_config configs[] = {
        {.size = 0, .nr_inodes = 1, .spill_fd = -1},
        {.size = 1, .nr_inodes = 0, .spill_fd = -1},
        {.size = FS_LIMIT_MAX + 1, .nr_inodes = 1, .spill_fd = -1},
        {.size = 1, .nr_inodes = 1, .mem = FS_MEM_MIN - 1, .spill_fd = -1},
        {.size = 1, .nr_inodes = 1, .spill_fd = 0},
    };
    struct fs *fs;
    for (size_t i = 0; i < G_N_ELEMENTS(configs); i++)
        assert_fails(fs_new(&configs[i], &fs), EINVAL);
}

static void expect_complaint(struct rcufs *rig, const char *words)
{
    struct error error;
    assert_fails(check_fs(rig->fs, &error), EUCLEAN);
    if (!strstr(error.text, words))
        g_error("'%s' does not mention '%s'", error.text, words);
}

static void add_links(struct inode *inode, int change)
{
    struct node_attr attr;
    node_attr_read(&inode->node, &attr);
    attr.nlink += (uint32_t)change;
    node_attr_write(&inode->node, &attr);
}

static void the_checker_notices_each_wrong_count(void)
{
    struct rcufs *const rig = sample(0);
    struct fs *const fs = rig->fs;
    struct inode *const file = rig_find(rig, "file");
    expect_complaint(rig, "reference count");
    inode_put(fs, file);

    add_links(file, 1);
    expect_complaint(rig, "number of names");
    add_links(file, -1);
    add_links(fs_root(fs), 1);
    expect_complaint(rig, "link count");
    add_links(fs_root(fs), -1);

    struct block *const block = index_find(&file->data.index, 0);
    block->owners++;
    expect_complaint(rig, "owners");
    block->owners--;
    file->data.space++;
    expect_complaint(rig, "the space");
    file->data.space--;
    file->data.size++;
    expect_complaint(rig, "the size");
    file->data.size--;
    statistics_add(&fs->statistics, FS_ORPHANS_MADE, 1);
    expect_complaint(rig, "total of orphans");
    statistics_add(&fs->statistics, FS_ORPHANS_GONE, 1);

    struct counter *const counters[] = {&fs->inodes, &fs->store.space, &fs->store.index};
    static const char *const totals[] = {"total of inodes", "total of space", "total of indexes"};
    for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
        g_assert_true(counter_charge(counters[i], 1, 0));
        expect_complaint(rig, totals[i]);
        counter_release(counters[i], 1);
    }
    rig_free(rig);
}

static void freeing_a_filesystem_reports_a_leak(void)
{
    struct rcufs *const rig = sample(0);
    void *const stray = pool_alloc(&rig->fs->tree.pool, 1);
    g_assert_true(counter_charge(&rig->fs->store.space, 1, 0));
    g_assert_cmpuint(fs_free(rig->fs), ==, 2);
    free(stray);
    g_free(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("names", a_refused_rename_changes_nothing);
    TEST("names", exchange_swaps_a_file_with_a_directory);
    TEST("names", a_whiteout_is_a_character_device_numbered_zero);
    TEST("names", a_temporary_file_can_be_named_but_a_removed_one_cannot);
    TEST("names", nothing_can_be_put_in_a_removed_directory);
    TEST("names", the_kernel_keeps_a_removed_file_until_it_lets_go);
    TEST("names", inode_numbers_are_never_reused);
    TEST("limits", a_long_symlink_is_charged_a_page);
    TEST("limits", the_size_can_change_but_not_below_what_is_used);
    TEST("limits", a_bad_configuration_is_refused);
    TEST("check", the_checker_notices_each_wrong_count);
    TEST("check", freeing_a_filesystem_reports_a_leak);
    return g_test_run();
}
