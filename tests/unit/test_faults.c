/*
 * Fails an operation's first allocation, then its second, and so on until none is left: once with
 * only that one failing, and once with all that come after it failing too.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "fs/core/check.h"
#include "fs/core/export.h"
#include "fs/core/file.h"
#include "fs/core/names.h"
#include "fs/core/setattr.h"
#include "fs/core/xattr.h"
#include "fs/crash/crash.h"
#include "fs/crash/durable.h"
#include "fs/crash/replay.h"
#include "fs/crash/trace.h"
#include "fs/data/cold.h"
#include "fs/data/view.h"
#include "tests/unit/rig.h"

/* For one thread, so that the evictor's allocations do not shift the count. */
static _Thread_local struct {
    unsigned countdown; /* 0 if nothing is to fail */
    bool lasting, fired;
} fault;

static bool fails(void)
{
    if (!fault.countdown || (fault.countdown > 1 && fault.countdown--))
        return false;
    fault.countdown = fault.lasting;
    fault.fired = true;
    errno = ENOMEM;
    return true;
}

WRAPPED(pool_alloc);
WRAPPED(pages_alloc);
WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(aligned_alloc);
WRAPPED(mmap64);

void *__wrap_pool_alloc(struct pool *pool, size_t size)
{
    return fails() ? NULL : __real_pool_alloc(pool, size);
}

bool __wrap_pages_alloc(struct pages *pages, char **out, unsigned count)
{
    return !fails() && __real_pages_alloc(pages, out, count);
}

void *__wrap_malloc(size_t size)
{
    return fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return fails() ? NULL : __real_realloc(old, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : __real_aligned_alloc(alignment, size);
}

void *__wrap_mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
{
    return fails() ? MAP_FAILED : __real_mmap64(address, length, protection, flags, fd, offset);
}

static char noise[2 * BLOCK_BYTES];

/* "full" has no free row in its table, and passes on an ACL. */
static struct rcufs *sample(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    assert_ok(rcufs_mkdir(rig, "full", 0755));
    assert_ok(rcufs_mkdir(rig, "full/sub", 0755));
    assert_ok(rig_set_acl(rig, "full", XATTR_ACL_DEFAULT, "u7 U7 g5 m7 o5"));
    rig_put(rig, "small", noise, 100);
    rig_put(rig, "shared", noise, sizeof noise);
    assert_ok(rig_set_xattr(rig, "small", "user.x", "x", 1));
    assert_ok(rcufs_clone(rig, "shared", "full/shared"));
    for (char path[] = "full/0"; path[5] < '6'; path[5]++)
        assert_ok(rcufs_link(rig, "small", path));
    return rig;
}

static void diverge_from_a_snapshot(struct rcufs *rig)
{
    assert_ok(rcufs_snapshot(rig, "start"));
    assert_ok(rcufs_rmdir(rig, "full/sub"));
    assert_ok(rcufs_rename(rig, "full", "moved"));
    assert_ok(rcufs_unlink(rig, "shared"));
    assert_ok(rcufs_mkdir(rig, "moved/new", 0755));
    rig_put_text(rig, "moved/new/file", "new");
    rig_put_text(rig, "small", "changed");
}

/* Leaves 8 names in a table of 64, so that the next removal shrinks it. */
static void thin_out_a_directory(struct rcufs *rig)
{
    char path[] = "full/sub/A";
    for (; path[9] < 'A' + 40; path[9]++)
        rig_put_text(rig, path, "");
    for (path[9]--; path[9] >= 'A' + 8; path[9]--)
        assert_ok(rcufs_unlink(rig, path));
}

static int do_create(struct rcufs *rig)
{
    struct rcufs_file *file;
    const int rc = rcufs_open(rig, "full/new", O_WRONLY | O_CREAT, 0644, &file);
    return rc ? rc : rcufs_close(file);
}

static int do_mkdir(struct rcufs *rig)
{
    return rcufs_mkdir(rig, "full/new", 0755);
}

static int do_symlink(struct rcufs *rig)
{
    char target[300] = "";
    return rcufs_symlink(rig, memset(target, 't', sizeof target - 1), "full/new");
}

static int do_link(struct rcufs *rig)
{
    return rcufs_link(rig, "small", "full/new");
}

static int do_unlink(struct rcufs *rig)
{
    return rcufs_unlink(rig, "full/sub/A");
}

static int do_tmpfile(struct rcufs *rig)
{
    struct inode *const dir = rig_find(rig, "full");
    struct inode *file;
    const int rc = names_tmpfile(rig->fs, dir, &(struct creation){.mode = S_IFREG}, &file);
    if (!rc)
        inode_put(rig->fs, file);
    inode_put(rig->fs, dir);
    return rc;
}

static int do_rename(struct rcufs *rig)
{
    return rcufs_rename(rig, "small", "full/new");
}

static int do_whiteout(struct rcufs *rig)
{
    return rig_rename(rig, "full/shared", "full/new", RENAME_WHITEOUT);
}

static int do_set_xattr(struct rcufs *rig)
{
    return rig_set_xattr(rig, "small", "user.x", "other", 5);
}

static int do_set_acl(struct rcufs *rig)
{
    return rig_set_acl(rig, "small", XATTR_ACL_ACCESS, "u7 U7 g5 m7 o5");
}

static int write_at(struct rcufs *rig, const char *path, size_t length, uint64_t offset)
{
    struct inode *const file = rig_find(rig, path);
    const int rc = rig_write(rig->fs, file, noise + 1, length, offset, NULL);
    inode_put(rig->fs, file);
    return rc;
}

static int do_append(struct rcufs *rig)
{
    return write_at(rig, "small", 1000, 100);
}

static int do_write_far(struct rcufs *rig)
{
    return write_at(rig, "small", 2 * PAGE, 17 * BLOCK);
}

static int do_write_shared(struct rcufs *rig)
{
    return write_at(rig, "shared", 10, BLOCK + 5);
}

static int do_overwrite_shared(struct rcufs *rig)
{
    return write_at(rig, "shared", BLOCK, 0);
}

static int do_truncate(struct rcufs *rig)
{
    return rcufs_truncate(rig, "shared", 100);
}

static int allocate(struct rcufs *rig, int mode, uint64_t length)
{
    struct inode *const file = rig_find(rig, "shared");
    const int rc = rig_allocate(rig->fs, file, mode, 100, length);
    inode_put(rig->fs, file);
    return rc;
}

static int do_reserve(struct rcufs *rig)
{
    return allocate(rig, 0, 17 * BLOCK);
}

static int do_punch(struct rcufs *rig)
{
    return allocate(rig, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, BLOCK);
}

static int do_zero(struct rcufs *rig)
{
    return allocate(rig, FALLOC_FL_ZERO_RANGE, 3 * BLOCK);
}

static int do_copy(struct rcufs *rig)
{
    const struct file_range from = {rig_find(rig, "small"), 1};
    const struct file_range to = {rig_find(rig, "shared"), 2};
    const int rc = rig_copy(rig->fs, from, to, 50, NULL);
    inode_put(rig->fs, from.inode);
    inode_put(rig->fs, to.inode);
    return rc;
}

static int do_clone(struct rcufs *rig)
{
    return rcufs_clone(rig, "/", "full/new");
}

static int do_snapshot(struct rcufs *rig)
{
    const int rc = rcufs_snapshot(rig, "new");
    g_assert_cmpint(rig->fs->snapshots == NULL, ==, rc != 0);
    return rc;
}

static int do_rollback(struct rcufs *rig)
{
    return rcufs_rollback(rig, "start");
}

static int do_remove(struct rcufs *rig)
{
    return rcufs_remove(rig, "full");
}

static int count_change(void *count, char status, const char *path)
{
    (void)status, (void)path;
    ++*(unsigned *)count;
    return 0;
}

static int do_diff(struct rcufs *rig)
{
    unsigned count = 0;
    const int rc = rcufs_diff(rig, "/", "start", count_change, &count);
    g_assert_cmpuint(count, ==, rc ? 0 : 21);
    return rc;
}

static int visit_name(void *context, const char *name)
{
    (void)context;
    g_assert_cmpstr(name, ==, "start");
    return 0;
}

static int do_list_snapshots(struct rcufs *rig)
{
    return rcufs_snapshot_list(rig, visit_name, NULL);
}

static int do_check(struct rcufs *rig)
{
    return check_fs(rig->fs, NULL);
}

/* A save that fails leaves no file behind, and one that succeeds leaves one. */
static int save_as(struct rcufs *rig, const char *name)
{
    char dir[] = "/tmp/rcufs-test-XXXXXX";
    char path[64];
    g_assert_nonnull(mkdtemp(dir));
    snprintf(path, sizeof path, "%s/%s", dir, name);
    const int rc = rcufs_save(rig, path);
    g_assert_cmpint(unlink(path), ==, rc ? -1 : 0);
    assert_ok(rmdir(dir));
    return rc;
}

static int do_save(struct rcufs *rig)
{
    return save_as(rig, "saved.tar");
}

static int do_save_compressed(struct rcufs *rig)
{
    return save_as(rig, "saved.tar.zst");
}

static int make_fs(uint64_t mem)
{
    const struct fs_config config = {.size = MIB, .nr_inodes = 9, .mem = mem, .spill_fd = -1};
    struct fs *fs;
    const int rc = fs_new(&config, &fs);
    if (!rc)
        g_assert_cmpuint(fs_free(fs), ==, 0);
    return rc;
}

static int do_new(struct rcufs *rig)
{
    (void)rig;
    return make_fs(0);
}

static int do_new_with_budget(struct rcufs *rig)
{
    (void)rig;
    return make_fs(MIB);
}

struct operation {
    const char *name;
    int (*run)(struct rcufs *rig);
    void (*prepare)(struct rcufs *rig);
};

/* Returns whether the fault was reached. */
static bool try_once(const struct operation *operation, unsigned nth, bool lasting)
{
    struct rcufs *const rig = sample();
    if (operation->prepare)
        operation->prepare(rig);
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    const uint64_t inodes = rig_usage(rig).inodes;

    fault.countdown = nth;
    fault.lasting = lasting;
    fault.fired = false;
    const int rc = operation->run(rig);
    fault.countdown = 0;

    if (rc) {
        g_assert_true(fault.fired);
        assert_fails(rc, ENOMEM);
        rig_expect_tree(rig, "/", DESCRIBE_ALL, before);
        g_assert_cmpuint(rig_usage(rig).inodes, ==, inodes);
        rig_check(rig);
        assert_ok(operation->run(rig));
    }
    rig_free(rig);
    return fault.fired;
}

static void fail_each_allocation(const void *operation)
{
    for (unsigned lasting = 0; lasting < 2; lasting++) {
        unsigned nth = 1;
        while (try_once(operation, nth, lasting))
            nth++;
        g_assert_cmpuint(nth, >, 1);
    }
}

/* Any of these may fail. */
static void change_unsynced(struct fs *fs, struct crash *crash, struct inode *dir,
                            struct inode *file)
{
    struct inode *made;
    if (!names_create(fs, dir, name_of("new"), &(struct creation){.mode = S_IFREG}, &made))
        inode_put(fs, made);
    (void)names_rename(fs, &(struct renaming){fs_root(fs), dir, name_of("small"), name_of("shared"),
                                              .flags = RENAME_WHITEOUT});
    (void)names_rmdir(fs, dir, name_of("sub"));
    (void)xattr_set(fs, file, "user.x", "x", 1, 0);
    (void)file_write(fs, file, noise + 1, 3 * PAGE, BLOCK - 100, &(struct progress){0});
    crash_flush(crash, fs_root(fs), FLUSH_ALL, 0);
    (void)inode_change(fs, file, &(struct inode_change){CHANGE_SIZE, .size = 100},
                       &(struct progress){0});
}

static int cut_power(struct crash *crash)
{
    return crash_cut(crash, &(uint64_t){4}, NULL);
}

static int replay_a_failure(struct crash *crash)
{
    struct replay_summary summary;
    struct replay_state state;
    struct array text = {0};
    int rc = replay_begin(crash, NULL, &summary);
    if (!rc)
        rc = replay_visit(crash, 0, NULL, false, NULL, &state);
    if (!rc)
        rc = replay_shrink(crash, VERDICT_FAILED, false, NULL, &state);
    if (!rc)
        rc = replay_describe(crash, &text);
    if (!rc)
        rc = replay_order(crash, false, NULL, &state);
    if (!rc)
        rc = trace_export(crash, &text);
    array_free(&text);
    return rc;
}

/* Returns whether the fault was reached. */
static bool crash_once(bool recording, unsigned nth, bool lasting)
{
    struct rcufs *const rig = sample();
    struct inode *const dir = rig_find(rig, "full");
    struct inode *const file = rig_find(rig, "shared");
    struct inode *const output = rig_create(rig, "output");
    struct crash *crash;
    assert_ok(crash_new(rig->fs, CRASH_STRICT, &crash));
    export_lend(rig->fs, output);
    if (recording)
        assert_ok(replay_record(crash, rig_stat(rig, "output").st_ino));

    fault.countdown = nth;
    fault.lasting = lasting;
    fault.fired = false;
    change_unsynced(rig->fs, crash, dir, file);
    const unsigned left = fault.countdown;
    fault.countdown = 0;
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    fault.countdown = left;
    const int rc = recording ? replay_a_failure(crash) : cut_power(crash);
    fault.countdown = 0;

    g_assert_true(!rc || (rc == -ENOMEM && fault.fired));
    if (rc && !recording) {
        rig_expect_tree(rig, "/", DESCRIBE_ALL, before);
        assert_ok(cut_power(crash));
    }
    crash_free(crash);
    export_forget(rig->fs, output, 1);
    inode_put(rig->fs, file);
    inode_put(rig->fs, dir);
    rig_free(rig);
    return fault.fired;
}

static void a_crash_is_whole_or_refused_and_a_replay_leaks_nothing(void)
{
    for (unsigned variant = 0; variant < 4; variant++) {
        unsigned nth = 1;
        while (crash_once(variant & 1, nth, variant & 2))
            nth++;
        g_assert_cmpuint(nth, >, 30);
    }
}

static void a_write_that_cannot_map_pages_keeps_what_it_has_stored(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct inode *const file = rig_create(rig, "file");
    int rc = -ENOMEM;
    for (unsigned nth = 1; rc; nth++) {
        uint64_t done;
        assert_ok(rig_truncate(rig->fs, file, 0));
        fs_trim(rig->fs);
        fault.countdown = nth;
        fault.lasting = false;
        rc = rig_write(rig->fs, file, noise, sizeof noise, 0, &done);
        fault.countdown = 0;
        g_assert_cmpint(rc, ==, done < sizeof noise ? -ENOMEM : 0);
        rig_expect(rig, "file", noise, done);
        g_assert_cmpuint(rig_usage(rig).used, ==, done);
    }
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void a_cold_block_that_cannot_be_thawed_stays_readable(void)
{
    char byte;
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB, .spill = true});
    struct inode *const file = rig_create(rig, "file");
    for (uint64_t at = 0; index_find(&file->data.index, 0) == NULL ||
                          index_find(&file->data.index, 0)->form != BLOCK_SPILLED;
         at += BLOCK)
        assert_ok(rig_write(rig->fs, file, noise, BLOCK, at, NULL));

    fault.countdown = 1;
    fault.lasting = true;
    assert_fails(rig_write(rig->fs, file, "x", 1, 7, NULL), ENOMEM);
    g_assert_cmpint(file_read(rig->fs, file, &byte, 1, 7), ==, 1);
    fault.countdown = 0;
    g_assert_cmpint(byte, ==, noise[7]);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void a_hole_that_cannot_be_noted_makes_the_whole_file_data(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct inode *const file = rig_create(rig, "file");
    struct data_view view;
    assert_ok(rig_truncate(rig->fs, file, MIB));
    fault.countdown = 1;
    assert_ok(file_view(rig->fs, file, PAGE, BLOCK, true, &view));
    fault.countdown = 0;
    view_unpin(&view);
    g_assert_cmpint(file_seek(file, 0, SEEK_HOLE), ==, MIB);
    inode_put(rig->fs, file);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    static const struct operation operations[] = {
        {"create", do_create, NULL},
        {"mkdir", do_mkdir, NULL},
        {"symlink", do_symlink, NULL},
        {"link", do_link, NULL},
        {"unlink", do_unlink, thin_out_a_directory},
        {"tmpfile", do_tmpfile, NULL},
        {"rename", do_rename, NULL},
        {"whiteout", do_whiteout, NULL},
        {"set_xattr", do_set_xattr, NULL},
        {"set_acl", do_set_acl, NULL},
        {"append", do_append, NULL},
        {"write_far", do_write_far, NULL},
        {"write_shared", do_write_shared, NULL},
        {"overwrite_shared", do_overwrite_shared, NULL},
        {"truncate", do_truncate, NULL},
        {"reserve", do_reserve, NULL},
        {"punch", do_punch, NULL},
        {"zero", do_zero, NULL},
        {"copy", do_copy, NULL},
        {"clone", do_clone, NULL},
        {"snapshot", do_snapshot, NULL},
        {"rollback", do_rollback, diverge_from_a_snapshot},
        {"remove", do_remove, NULL},
        {"diff", do_diff, diverge_from_a_snapshot},
        {"list_snapshots", do_list_snapshots, diverge_from_a_snapshot},
        {"check", do_check, NULL},
        {"save", do_save, NULL},
        {"save_compressed", do_save_compressed, NULL},
        {"new", do_new, NULL},
        {"new_with_budget", do_new_with_budget, NULL},
    };
    g_test_init(&argc, &argv, NULL);
    rig_noise(noise, sizeof noise, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++) {
        g_autofree char *name =
            g_strdup_printf("/faults/%s_is_done_whole_or_not_at_all", operations[i].name);
        g_test_add_data_func(name, &operations[i], fail_each_allocation);
    }
    TEST("faults", a_crash_is_whole_or_refused_and_a_replay_leaks_nothing);
    TEST("faults", a_write_that_cannot_map_pages_keeps_what_it_has_stored);
    TEST("faults", a_cold_block_that_cannot_be_thawed_stays_readable);
    TEST("faults", a_hole_that_cannot_be_noted_makes_the_whole_file_data);
    return g_test_run();
}
