/* Many threads reach a limit together, and get exactly what it allows. */
#include "tests/unit/rig.h"

#define THREADS 8
#define ROUNDS 10

struct contest {
    struct rcufs *rig;
    uint64_t won[THREADS];
};

static uint64_t total_won(struct contest *contest, rig_worker *work)
{
    memset(contest->won, 0, sizeof contest->won);
    rig_threads(THREADS, work, contest);
    uint64_t total = 0;
    for (unsigned i = 0; i < THREADS; i++)
        total += contest->won[i];
    return total;
}

static void write_until_full(void *context, unsigned number, GRand *rand)
{
    static const char bytes[2 * BLOCK_BYTES];
    struct contest *const contest = context;
    struct rcufs_file *file;
    assert_ok(rcufs_open(contest->rig, (char[]){(char)('a' + number), '\0'}, O_WRONLY, 0, &file));

    ssize_t count;
    while ((count = rcufs_pwrite(file, bytes, 1 + rig_below(rand, sizeof bytes >> number),
                                 (int64_t)contest->won[number])) > 0)
        contest->won[number] += (uint64_t)count;
    assert_fails(count, ENOSPC);
    g_assert_cmpuint(rig_usage(contest->rig).used, ==, rig_usage(contest->rig).size);
    assert_ok(rcufs_close(file));
}

static void writers_fill_the_size_to_the_byte(void)
{
    const uint64_t size = 4 * MIB + 3 * PAGE;
    struct contest contest = {.rig = rig_new((struct rig_config){.size = size})};
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned i = 0; i < THREADS; i++)
            rig_put_text(contest.rig, (char[]){(char)('a' + i), '\0'}, "");
        g_assert_cmpuint(total_won(&contest, write_until_full), ==, size);
    }
    g_assert_cmpuint(rig_usage(contest.rig).peak, ==, size);
    rig_free(contest.rig);
}

static void name_until_full(void *context, unsigned number, GRand *rand)
{
    struct contest *const contest = context;
    for (;; contest->won[number]++) {
        char path[32];
        snprintf(path, sizeof path, "%u-%u", number, (unsigned)contest->won[number]);
        const int rc = g_rand_boolean(rand) ? rcufs_mkdir(contest->rig, path, 0755)
                                            : rcufs_link(contest->rig, "file", path);
        if (rc) {
            assert_fails(rc, ENOSPC);
            return;
        }
    }
}

static void creators_use_every_inode_and_no_more(void)
{
    const uint64_t limit = 1001;
    struct contest contest = {.rig = rig_new((struct rig_config){.nr_inodes = limit})};
    rig_put_text(contest.rig, "file", "");
    assert_ok(rcufs_snapshot(contest.rig, "start"));
    for (unsigned round = 0; round < ROUNDS; round++) {
        g_assert_cmpuint(total_won(&contest, name_until_full), ==, limit - 4);
        assert_ok(rcufs_rollback(contest.rig, "start"));
    }
    rig_free(contest.rig);
}

#define SHARE (3 * BLOCK + PAGE)

static void refill_own_share(void *context, unsigned number, GRand *rand)
{
    (void)rand;
    static const char bytes[SHARE];
    struct contest *const contest = context;
    const char path[] = {(char)('a' + number), '\0'};
    for (; contest->won[number] < 100; contest->won[number]++) {
        rig_put(contest->rig, path, bytes, sizeof bytes);
        assert_ok(rcufs_unlink(contest->rig, path));
    }
}

static void space_that_was_freed_can_be_used_at_once(void)
{
    struct contest contest = {
        .rig = rig_new((struct rig_config){.size = THREADS * SHARE, .nr_inodes = THREADS + 1})};
    g_assert_cmpuint(total_won(&contest, refill_own_share), ==, THREADS * 100);
    rig_free(contest.rig);
}

static void write_and_watch_memory(void *context, unsigned number, GRand *rand)
{
    struct contest *const contest = context;
    g_autofree char *bytes = g_malloc(MIB);
    const char path[] = {(char)('a' + number), '\0'};
    (number % 2 ? rig_noise : rig_prose)(bytes, MIB, g_rand_int(rand));

    struct inode *const file = rig_create(contest->rig, path);
    for (uint64_t at = 0; at < MIB; at += BLOCK / 2) {
        assert_ok(rig_write(contest->rig->fs, file, bytes + at, BLOCK / 2, at, NULL));
        const struct fs_usage usage = rig_usage(contest->rig);
        g_assert_cmpuint(usage.hot + usage.compressed, <=, usage.mem);
        contest->won[number] += BLOCK / 2;
    }
    inode_put(contest->rig->fs, file);
    rig_expect(contest->rig, path, bytes, MIB);
}

static void fast_writers_are_slowed_and_keep_within_the_budget(void)
{
    struct contest contest = {.rig = rig_new((struct rig_config){.mem = MIB, .spill = true})};
    g_assert_cmpuint(total_won(&contest, write_and_watch_memory), ==, THREADS * MIB);
    rig_free(contest.rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("limits", writers_fill_the_size_to_the_byte);
    TEST("limits", creators_use_every_inode_and_no_more);
    TEST("limits", space_that_was_freed_can_be_used_at_once);
    TEST("limits", fast_writers_are_slowed_and_keep_within_the_budget);
    return g_test_run();
}
