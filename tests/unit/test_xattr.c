#include <sys/xattr.h>

#include "fs/core/acl.h"
#include "fs/core/xattr.h"
#include "tests/unit/rig.h"

static char large[XATTR_SIZE_MAX + 1];

static void xattrs_keep_the_contracts_of_their_system_calls(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct fs *const fs = rig->fs;
    struct inode *const file = rig_create(rig, "file");
    char buffer[32];
    assert_fails(xattr_get(file, "user.a", buffer, sizeof buffer), ENODATA);
    assert_fails(xattr_set(fs, file, "user.a", "one", 3, XATTR_REPLACE), ENODATA);
    assert_ok(xattr_set(fs, file, "user.a", "one", 3, XATTR_CREATE));
    assert_fails(xattr_set(fs, file, "user.a", "two", 3, XATTR_CREATE), EEXIST);
    assert_ok(xattr_set(fs, file, "trusted.b", NULL, 0, 0));
    assert_ok(xattr_set(fs, file, "user.a", "three", 5, XATTR_REPLACE));

    g_assert_cmpint(xattr_get(file, "user.a", NULL, 0), ==, 5);
    assert_fails(xattr_get(file, "user.a", buffer, 4), ERANGE);
    g_assert_cmpint(xattr_get(file, "user.a", buffer, 5), ==, 5);
    assert_ok(memcmp(buffer, "three", 5));
    g_assert_cmpint(xattr_get(file, "trusted.b", buffer, 1), ==, 0);

    static const char names[] = "user.a\0trusted.b";
    g_assert_cmpint(xattr_list(file, false, NULL, 0), ==, sizeof "user.a");
    assert_fails(xattr_list(file, true, buffer, sizeof names - 1), ERANGE);
    g_assert_cmpint(xattr_list(file, true, buffer, sizeof names), ==, sizeof names);
    assert_ok(memcmp(buffer, names, sizeof names));

    assert_ok(xattr_remove(fs, file, "user.a"));
    assert_fails(xattr_remove(fs, file, "user.a"), ENODATA);
    inode_put(fs, file);
    rig_free(rig);
}

static void bad_names_and_sizes_are_refused(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    g_autofree char *name = g_strdup_printf("user.%0*d", XATTR_NAME_MAX - 4, 0);
    assert_fails(rig_set_xattr(rig, "/", name, "", 0), ERANGE);
    assert_fails(rig_set_xattr(rig, "/", "user.", "", 0), EINVAL);
    assert_fails(rig_set_xattr(rig, "/", "other.a", "", 0), EOPNOTSUPP);
    assert_fails(rig_set_xattr(rig, "/", "user.a", large, sizeof large), E2BIG);
    assert_ok(rig_set_xattr(rig, "/", "user.a", large, XATTR_SIZE_MAX));
    rig_free(rig);
}

static void a_file_has_no_more_names_than_can_be_listed(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    int rc = 0;
    for (int i = 0; !rc; i++) {
        g_autofree char *name = g_strdup_printf("user.%0*d", XATTR_NAME_MAX - 5, i);
        rc = rig_set_xattr(rig, "/", name, "", 0);
    }
    assert_fails(rc, ENOSPC);
    g_assert_cmpint(xattr_list(fs_root(rig->fs), true, NULL, 0), ==, XATTR_LIST_MAX);
    rig_free(rig);
}

static void xattrs_are_charged_and_can_be_replaced_when_full(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.size = PAGE});
    assert_ok(rig_set_xattr(rig, "/", "user.a", large, 3000));
    assert_fails(rig_set_xattr(rig, "/", "user.b", large, 3000), ENOSPC);
    assert_ok(rig_set_xattr(rig, "/", "user.a", large, 3500));
    assert_fails(rig_set_xattr(rig, "/", "user.a", large, PAGE), ENOSPC);
    g_assert_cmpint(xattr_get(fs_root(rig->fs), "user.a", NULL, 0), ==, 3500);
    assert_ok(rig_set_xattr(rig, "/", "user.a", NULL, 0));
    g_assert_cmpuint(rig_usage(rig).used, ==, 0);
    rig_free(rig);
}

static void a_malformed_acl_is_refused(void)
{
    static const char *const malformed[] = {
        "u6 g4", "g4 u6 o0", "u6 u6 g4 o0", "u8 g4 o0", "u6 U4 g4 o0", "u6 g4 m4 m4 o0",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(malformed); i++) {
        const struct rig_acl acl = rig_acl(malformed[i]);
        assert_fails(acl_check(acl.bytes, acl.size), EINVAL);
    }
    struct rig_acl acl = rig_acl("u6 U4 U2 g4 G1 m7 o0");
    g_assert_cmpint(acl_check(acl.bytes, acl.size), ==, 7);
    assert_fails(acl_check(acl.bytes, acl.size - 1), EINVAL);
    assert_fails(acl_check(acl.bytes, 3), EINVAL);
    acl.bytes[0]++;
    assert_fails(acl_check(acl.bytes, acl.size), EINVAL);
}

/* entries is NULL if there must be none. */
static void expect_acl(struct rcufs *rig, const char *path, const char *name, const char *entries)
{
    char found[128];
    struct inode *const inode = rig_find(rig, path);
    const ssize_t size = xattr_get(inode, name, found, sizeof found);
    inode_put(rig->fs, inode);
    if (entries) {
        const struct rig_acl acl = rig_acl(entries);
        g_assert_cmpint(size, ==, (ssize_t)acl.size);
        assert_ok(memcmp(found, acl.bytes, acl.size));
    } else {
        assert_fails(size, ENODATA);
    }
}

static void an_access_acl_and_the_mode_follow_each_other(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    rig_put_text(rig, "file", "");
    assert_ok(rig_set_acl(rig, "file", XATTR_ACL_ACCESS, "u7 U6 g4 m5 o1"));
    g_assert_cmpuint(rig_stat(rig, "file").st_mode, ==, S_IFREG | 0751);
    assert_ok(rcufs_chmod(rig, "file", 0620));
    expect_acl(rig, "file", XATTR_ACL_ACCESS, "u6 U6 g4 m2 o0");

    assert_ok(rig_set_acl(rig, "file", XATTR_ACL_ACCESS, "u4 g4 o4"));
    g_assert_cmpuint(rig_stat(rig, "file").st_mode, ==, S_IFREG | 0444);
    expect_acl(rig, "file", XATTR_ACL_ACCESS, NULL);
    assert_fails(rig_set_acl(rig, "file", XATTR_ACL_DEFAULT, "u4 g4 o4"), EACCES);
    rig_free(rig);
}

static struct stat make(struct rcufs *rig, const char *name, mode_t mode)
{
    const struct creation what = {.mode = mode, .umask = 077, .uid = 7, .gid = 8};
    struct inode *inode;
    assert_ok(names_create(rig->fs, fs_root(rig->fs), name_of(name), &what, &inode));
    inode_put(rig->fs, inode);
    return rig_stat(rig, name);
}

static void a_default_acl_is_inherited_in_place_of_the_umask(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    g_assert_cmpuint(make(rig, "before", S_IFREG | 0666).st_mode, ==, S_IFREG | 0600);
    assert_ok(rig_set_acl(rig, "/", XATTR_ACL_DEFAULT, "u7 U7 g5 m7 o5"));

    g_assert_cmpuint(make(rig, "file", S_IFREG | 0666).st_mode, ==, S_IFREG | 0664);
    expect_acl(rig, "file", XATTR_ACL_ACCESS, "u6 U7 g5 m6 o4");
    expect_acl(rig, "file", XATTR_ACL_DEFAULT, NULL);
    g_assert_cmpuint(make(rig, "dir", S_IFDIR | 0750).st_mode, ==, S_IFDIR | 0750);
    expect_acl(rig, "dir", XATTR_ACL_ACCESS, "u7 U7 g5 m5 o0");
    expect_acl(rig, "dir", XATTR_ACL_DEFAULT, "u7 U7 g5 m7 o5");
    assert_ok(rcufs_symlink(rig, "file", "link"));
    expect_acl(rig, "link", XATTR_ACL_ACCESS, NULL);
    rig_free(rig);
}

static void a_setgid_directory_passes_on_its_group(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    g_assert_cmpuint(make(rig, "before", S_IFREG).st_gid, ==, 8);
    const struct inode_change change = {
        .fields = CHANGE_MODE | CHANGE_GID, .mode = 02755, .gid = 9};
    assert_ok(inode_change(rig->fs, fs_root(rig->fs), &change, NULL));
    g_assert_cmpuint(make(rig, "file", S_IFREG | 0600).st_mode, ==, S_IFREG | 0600);
    g_assert_cmpuint(rig_stat(rig, "file").st_gid, ==, 9);
    g_assert_cmpuint(make(rig, "dir", S_IFDIR | 0700).st_mode, ==, S_IFDIR | 02700);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("xattr", xattrs_keep_the_contracts_of_their_system_calls);
    TEST("xattr", bad_names_and_sizes_are_refused);
    TEST("xattr", a_file_has_no_more_names_than_can_be_listed);
    TEST("xattr", xattrs_are_charged_and_can_be_replaced_when_full);
    TEST("acl", a_malformed_acl_is_refused);
    TEST("acl", an_access_acl_and_the_mode_follow_each_other);
    TEST("acl", a_default_acl_is_inherited_in_place_of_the_umask);
    TEST("acl", a_setgid_directory_passes_on_its_group);
    return g_test_run();
}
