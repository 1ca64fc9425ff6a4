/* Fault rules and the undo log, where a mount cannot show what they do. */
#include <errno.h>

#include "fs/crash/fault.h"
#include "tests/unit/rig.h"

static int judge_read(struct faults *faults, struct rcufs *rig, const struct inode *file,
                      uint64_t offset, uint64_t length)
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

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("crash", a_failed_readahead_fails_its_retry_whatever_the_folio);
    return g_test_run();
}
