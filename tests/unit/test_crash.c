/* Fault rules and the undo log, where a mount cannot show what they do. */
#include <errno.h>
#include <sys/mman.h>

#include "fs/core/file.h"
#include "fs/core/names.h"
#include "fs/core/setattr.h"
#include "fs/core/xattr.h"
#include "fs/crash/crash.h"
#include "fs/crash/durable.h"
#include "fs/crash/log.h"
#include "fs/fault/fault.h"
#include "fs/snapshot/snapshot.h"
#include "tests/unit/rig.h"

static int judge_read(struct faults *faults, struct rcufs *rig, struct inode *file, uint64_t offset,
                      uint64_t length)
{
    const struct fault_request request = {.targets = {{FAULT_READ, file, name_of("")}},
                                          .count = 1,
                                          .offset = offset,
                                          .length = length};
    return faults_judge(faults, rig->fs, &request).error;
}

static void a_failed_readahead_fails_its_retry_whatever_the_folio(void)
{
    static const struct {
        uint64_t offset, length;
        int error;
    } retries[] = {{MIB + 64 * KIB, 64 * KIB, -EIO},
                   {MIB + 512 * KIB, 512 * KIB, -EIO},
                   {MIB, MIB, -EIO},
                   {MIB + 512 * KIB, MIB, 0},
                   {2 * MIB, 64 * KIB, 0}};
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct inode *const file = rig_create(rig, "file");
    const struct fault_rule once = {.ops = 1U << FAULT_READ, .error = EIO, .times = 1, .chance = 1};
    for (size_t i = 0; i < G_N_ELEMENTS(retries); i++) {
        struct faults faults = {.armed = false};
        struct error error;
        assert_ok(faults_add(&faults, rig->fs, &once, (struct fault_setting){0}, NULL, &error));
        assert_fails(judge_read(&faults, rig, file, MIB, MIB - 100), EIO);
        g_assert_cmpint(judge_read(&faults, rig, file, retries[i].offset, retries[i].length), ==,
                        retries[i].error);
        assert_ok(judge_read(&faults, rig, file, retries[i].offset, retries[i].length));
        faults_free(&faults);
    }
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void make_logged(struct crash *log, struct inode *dir, const char *name)
{
    struct inode *made;
    const unsigned pass = fs_enter(log->fs);
    assert_ok(
        names_create(log->fs, dir, name_of(name), &(struct creation){.mode = S_IFREG}, &made));
    fs_leave(log->fs, pass);
    inode_put(log->fs, made);
}

static int ignore_path(void *context, struct inode *dir, const char *path)
{
    (void)context, (void)dir, (void)path;
    return 0;
}

static void forget(void *log, const struct plan *plan)
{
    crash_forget(log, plan);
}

/* The part of the ring that has the other records is unreadable, so a look at it is a crash. */
static void a_rollback_reads_no_record_from_outside_its_subtree(void)
{
    const size_t page = (size_t)getpagesize();
    for (enum crash_model model = CRASH_STRICT; model <= CRASH_JOURNAL; model++) {
        struct rcufs *const rig = rig_new((struct rig_config){0});
        assert_ok(rcufs_mkdir(rig, "small", 0755));
        const struct snapshot_key key = {.dir = rig_find(rig, "small"), .name = "base"};
        assert_ok(snapshot_take(rig->fs, key, false));
        struct crash *log;
        assert_ok(crash_new(rig->fs, model, &log));

        make_logged(log, key.dir, "file");
        const uint64_t first_outside = log->next;
        for (char name[24]; log->next < first_outside + 3 * page / sizeof(void *);) {
            (void)snprintf(name, sizeof name, "%" G_GUINT64_FORMAT, log->next);
            make_logged(log, fs_root(rig->fs), name);
        }
        char *const outside = (char *)&log->ring[first_outside];
        char *const hidden = outside + page - (uintptr_t)outside % page;
        assert_ok(mprotect(hidden, page, PROT_NONE));
        const struct invalidator invalidator = {
            .stale_path = ignore_path, .context = log, .rolled_back = forget};
        assert_ok(snapshot_rollback(rig->fs, key, &invalidator));
        assert_ok(mprotect(hidden, page, PROT_READ | PROT_WRITE));

        for (uint64_t number = log->oldest; number < log->next; number++)
            g_assert_true(!log_at(log, number) == (number < first_outside));
        crash_free(log);
        inode_put(rig->fs, key.dir);
        rig_free(rig);
    }
}

/* No caller has to know of the log: here the library's calls go straight to the core. */
static void a_crash_undoes_every_kind_of_operation(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct fs *const fs = rig->fs;
    assert_ok(rcufs_mkdir(rig, "empty", 0755));
    inode_put(fs, rig_create(rig, "removed"));
    inode_put(fs, rig_create(rig, "moved"));
    struct inode *const files[] = {rig_create(rig, "written"), rig_create(rig, "copied"),
                                   rig_create(rig, "allocated"), rig_create(rig, "marked")};
    g_autofree char *before = rig_describe(rig, "/", DESCRIBE_ALL);
    struct crash *log;
    assert_ok(crash_new(fs, CRASH_STRICT, &log));

    assert_ok(rcufs_mkdir(rig, "made", 0755));
    assert_ok(rcufs_link(rig, "moved", "linked"));
    assert_ok(rcufs_unlink(rig, "removed"));
    assert_ok(rcufs_rmdir(rig, "empty"));
    assert_ok(rcufs_rename(rig, "moved", "renamed"));
    assert_ok(file_write(fs, files[0], "new", 3, 0, &(struct progress){0}));
    assert_ok(file_copy(fs, (struct file_range){files[0], 0}, (struct file_range){files[1], 0}, 3,
                        &(struct progress){0}));
    assert_ok(file_allocate(fs, files[2], 0, 0, 100, &(struct progress){0}));
    assert_ok(inode_change(fs, files[2], &(struct inode_change){CHANGE_MODE, .mode = 0}, NULL));
    assert_ok(xattr_set(fs, files[3], "user.x", "x", 1, 0));
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        inode_put(fs, files[i]);

    assert_ok(crash_cut(log, NULL, NULL));
    rig_expect_tree(rig, "/", DESCRIBE_ALL, before);
    crash_free(log);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("crash", a_failed_readahead_fails_its_retry_whatever_the_folio);
    TEST("crash", a_rollback_reads_no_record_from_outside_its_subtree);
    TEST("crash", a_crash_undoes_every_kind_of_operation);
    return g_test_run();
}
