/* Finding an inode's paths, and how much of the tree that reads. */
#include "base/text.h"
#include "fs/core/names.h"
#include "fs/core/paths.h"
#include "tests/unit/rig.h"

#define DIRECTORIES 300

static unsigned listings;

int __real_names_list(struct inode *dir, uint64_t offset, names_visitor *visit, void *context);
int __wrap_names_list(struct inode *dir, uint64_t offset, names_visitor *visit, void *context);
int __wrap_names_list(struct inode *dir, uint64_t offset, names_visitor *visit, void *context)
{
    listings++;
    return __real_names_list(dir, offset, visit, context);
}

static void keep(void *context, const char *path)
{
    g_string_assign(context, path);
}

/* Returns how many directories were read to find the path. */
static unsigned find(struct paths *paths, struct rcufs *rig, const char *path)
{
    g_autoptr(GString) found = g_string_new(NULL);
    struct inode *const inode = rig_find(rig, path);
    listings = 0;
    assert_ok(paths_visit(paths, rig->fs, inode, name_of(""), keep, found));
    inode_put(rig->fs, inode);
    g_assert_cmpstr(found->str, ==, path);
    return listings;
}

static struct rcufs *wide_tree(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    assert_ok(rcufs_mkdir(rig, "wide", 0755));
    for (unsigned i = 0; i < DIRECTORIES; i++)
        assert_ok(rcufs_mkdir(rig, text_format("wide/%u", i).text, 0755));
    assert_ok(rcufs_mkdir(rig, "a", 0755));
    assert_ok(rcufs_mkdir(rig, "a/b", 0755));
    assert_ok(rcufs_mkdir(rig, "a/b/c", 0755));
    rig_put_text(rig, "a/f", "");
    return rig;
}

static void a_directory_is_found_through_its_ancestors_alone(void)
{
    struct rcufs *const rig = wide_tree();
    struct paths paths = {0};
    g_assert_cmpuint(find(&paths, rig, "a/b/c"), ==, 3);
    g_assert_cmpuint(find(&paths, rig, "a/b"), ==, 0);
    assert_ok(rig_rename(rig, "a/b", "moved", 0));
    g_assert_cmpuint(find(&paths, rig, "moved/c"), <=, 2);
    paths_clear(&paths);
    rig_free(rig);
}

static void one_survey_ends_the_rereading_of_a_wide_directory(void)
{
    struct rcufs *const rig = wide_tree();
    struct paths paths = {0};
    unsigned misses = 0;
    for (unsigned i = 0; i < DIRECTORIES; i++)
        misses += find(&paths, rig, text_format("wide/%u", i).text) > 0;
    g_assert_cmpuint(misses, <, DIRECTORIES / 10);
    paths_clear(&paths);
    rig_free(rig);
}

static void a_flood_of_hints_does_not_undo_a_survey(void)
{
    struct rcufs *const rig = wide_tree();
    struct paths paths = {0};
    g_assert_cmpuint(find(&paths, rig, "a/f"), >, DIRECTORIES);
    for (unsigned i = 0; i < 20000; i++)
        paths_hint(&paths, fs_root(rig->fs), name_of("new"));
    g_assert_cmpuint(find(&paths, rig, "a/f"), ==, 0);
    paths_clear(&paths);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("paths", a_directory_is_found_through_its_ancestors_alone);
    TEST("paths", one_survey_ends_the_rereading_of_a_wide_directory);
    TEST("paths", a_flood_of_hints_does_not_undo_a_survey);
    return g_test_run();
}
