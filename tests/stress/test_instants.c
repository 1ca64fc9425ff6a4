/* What must look like one instant. Thread 0 does a fixed amount of work while the rest go on. */
#include "tests/unit/rig.h"

#define THREADS 3

struct race {
    struct rcufs *rig;
    void (*lead)(struct race *race, unsigned round);
    void (*chase)(struct race *race, unsigned number, uint64_t round);
    unsigned rounds, pace; /* the others take a step for every pace rounds, at least */
    struct rcufs_file *file;
    atomic_uint steps;
    atomic_bool over;
};

static void run_race(void *context, unsigned number, GRand *rand)
{
    (void)rand;
    struct race *const race = context;
    if (number) {
        for (uint64_t round = 1; !atomic_load_explicit(&race->over, memory_order_relaxed);
             round++) {
            race->chase(race, number, round);
            atomic_fetch_add_explicit(&race->steps, 1, memory_order_relaxed);
        }
        return;
    }
    for (unsigned round = 0, seen = 0; round < race->rounds; round++) {
        while (round % race->pace == 0 &&
               atomic_load_explicit(&race->steps, memory_order_relaxed) == seen)
            sched_yield();
        seen = atomic_load_explicit(&race->steps, memory_order_relaxed);
        race->lead(race, round);
    }
    race->over = true;
}

static void finish(struct race *race)
{
    rig_threads(THREADS, run_race, race);
    if (race->file)
        assert_ok(rcufs_close(race->file));
    rig_free(race->rig);
}

static void replace_file(struct race *race, unsigned round)
{
    const char *const path = round % 2 ? "dir/new" : "new";
    rig_put_text(race->rig, path, "whole");
    assert_ok(rcufs_rename(race->rig, path, "dir/file"));
}

static void open_file(struct race *race, unsigned number, uint64_t round)
{
    (void)number;
    (void)round;
    g_assert_cmpint(rig_stat(race->rig, "dir/file").st_size, ==, 5);
    rig_expect_text(race->rig, "dir/file", "whole");

    struct inode *const dir = rig_find(race->rig, "dir");
    struct inode *file;
    assert_ok(names_lookup(race->rig->fs, dir, name_of("file"), &file));
    inode_put(race->rig->fs, file);
    inode_put(race->rig->fs, dir);
}

static struct rcufs *rig_with_file(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    assert_ok(rcufs_mkdir(rig, "dir", 0755));
    rig_put_text(rig, "dir/file", "whole");
    return rig;
}

static void a_file_that_rename_replaces_is_always_there_and_whole(void)
{
    finish(&(struct race){rig_with_file(), replace_file, open_file, .rounds = 5000, .pace = 64});
}

static void roll_back_and_forth(struct race *race, unsigned round)
{
    assert_ok(rcufs_rollback(race->rig, round % 2 ? "first" : "second"));
}

static void a_file_that_rollback_replaces_is_always_there_and_whole(void)
{
    struct rcufs *const rig = rig_with_file();
    assert_ok(rcufs_snapshot(rig, "first"));
    replace_file(&(struct race){.rig = rig}, 0);
    assert_ok(rcufs_snapshot(rig, "second"));
    finish(&(struct race){rig, roll_back_and_forth, open_file, .rounds = 3000, .pace = 64});
}

/* Counts up in one file and then in another, and carries a token between two directories. */
static void count_and_carry(struct race *race, unsigned number, uint64_t round)
{
    char from[32];
    char to[32];
    for (const char *side = "ab"; *side; side++) {
        struct rcufs_file *file;
        snprintf(from, sizeof from, "live/%c/count%u", *side, number);
        assert_ok(rcufs_open(race->rig, from, O_WRONLY, 0, &file));
        g_assert_cmpint(rcufs_pwrite(file, &round, sizeof round, 0), ==, sizeof round);
        assert_ok(rcufs_close(file));
    }
    snprintf(from, sizeof from, "live/%c/token%u", "ba"[round % 2], number);
    snprintf(to, sizeof to, "live/%c/token%u", "ab"[round % 2], number);
    assert_ok(rcufs_rename(race->rig, from, to));
}

/* Returns a reference to side/NAME<number> under top, or NULL. */
static struct inode *find_under(struct fs *fs, struct inode *top, const char *side,
                                const char *name, unsigned number)
{
    g_autofree char *numbered = g_strdup_printf("%s%u", name, number);
    struct inode *dir;
    struct inode *found = NULL;
    assert_ok(names_lookup(fs, top, name_of(side), &dir));
    (void)names_lookup(fs, dir, name_of(numbered), &found);
    inode_put(fs, dir);
    return found;
}

static uint64_t count_under(struct fs *fs, struct inode *top, const char *side, unsigned number)
{
    uint64_t count;
    struct inode *const file = find_under(fs, top, side, "count", number);
    g_assert_cmpint(file_read(fs, file, &count, sizeof count, 0), ==, sizeof count);
    inode_put(fs, file);
    return count;
}

/* Takes over the reference to top. */
static void check_instant(struct fs *fs, struct inode *top)
{
    for (unsigned number = 1; number < THREADS; number++) {
        const uint64_t first = count_under(fs, top, "a", number);
        const uint64_t second = count_under(fs, top, "b", number);
        struct inode *const in_a = find_under(fs, top, "a", "token", number);
        struct inode *const in_b = find_under(fs, top, "b", "token", number);
        g_assert_true(!in_a != !in_b);
        g_assert_cmpuint(first - second, <=, 1);
        if (first != second)
            g_assert_nonnull(second % 2 ? in_b : in_a);
        inode_put(fs, in_a ? in_a : in_b);
    }
    inode_put(fs, top);
}

static void snapshot_and_clone(struct race *race, unsigned round)
{
    struct fs *const fs = race->rig->fs;
    struct inode *top;
    assert_ok(rcufs_snapshot(race->rig, "now"));
    assert_ok(names_lookup(fs, fs->snapshots->root, name_of("live"), &top));
    check_instant(fs, top);
    assert_ok(rcufs_snapshot_delete(race->rig, "now"));

    if (round % 16 == 0) {
        g_autofree char *path = g_strdup_printf("clone%u", round);
        assert_ok(rcufs_clone(race->rig, "live", path));
        check_instant(fs, rig_find(race->rig, path));
    }
}

static void a_snapshot_or_clone_is_one_instant(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    assert_ok(rcufs_mkdir(rig, "live", 0755));
    assert_ok(rcufs_mkdir(rig, "live/a", 0755));
    assert_ok(rcufs_mkdir(rig, "live/b", 0755));
    for (unsigned number = 1; number < THREADS; number++) {
        static const char *const names[] = {"a/count", "b/count", "a/token"};
        for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
            g_autofree char *path = g_strdup_printf("live/%s%u", names[i], number);
            rig_put(rig, path, &(uint64_t){0}, sizeof(uint64_t));
        }
    }
    finish(&(struct race){rig, snapshot_and_clone, count_and_carry, .rounds = 100, .pace = 1});
}

static void change_and_roll_back(struct race *race, unsigned round)
{
    (void)round;
    assert_ok(rcufs_truncate(race->rig, "dir/file", 1));
    assert_ok(rcufs_rollback(race->rig, "start"));
}

static void clone_file(struct race *race, unsigned number, uint64_t round)
{
    g_autofree char *path = g_strdup_printf("dir/copy%u-%" G_GUINT64_FORMAT, number, round);
    assert_ok(rcufs_clone(race->rig, "dir/file", path));
}

static void a_file_that_rollback_replaces_can_always_be_cloned(void)
{
    struct rcufs *const rig = rig_with_file();
    assert_ok(rcufs_snapshot(rig, "start"));
    finish(&(struct race){rig, change_and_roll_back, clone_file, .rounds = 300, .pace = 1});
}

#define FILLER_BLOCKS 24

/* The file never holds a zero or two different bytes. The filler pushes it out of memory. */
static void rewrite_block(struct race *race, unsigned round)
{
    static char bytes[BLOCK_BYTES];
    memset(bytes, (int)(1 + round % 255), BLOCK);
    assert_ok(rcufs_truncate(race->rig, "file", round * 4099 % BLOCK));
    g_assert_cmpint(rcufs_pwrite(race->file, bytes, BLOCK, 0), ==, BLOCK);

    if (round % 8 == 0) {
        struct inode *const filler = rig_find(race->rig, "filler");
        for (unsigned i = 0; i < FILLER_BLOCKS; i++)
            assert_ok(rig_write(race->rig->fs, filler, bytes, BLOCK, i * BLOCK, NULL));
        inode_put(race->rig->fs, filler);
    }
}

static void read_block(struct race *race, unsigned number, uint64_t round)
{
    (void)number;
    char bytes[2 * PAGE_BYTES];
    const ssize_t count =
        rcufs_pread(race->file, bytes, sizeof bytes, (int64_t)(round % 8 * sizeof bytes));
    g_assert_cmpint(count, >=, 0);
    if (count) {
        g_assert_cmpint(bytes[0], !=, 0);
        g_assert_cmpint(bytes[count - 1], ==, bytes[0]);
        assert_ok(memcmp(bytes, bytes + 1, (size_t)count - 1));
    }
    if (round % 16 == 0)
        g_usleep(200); /* or the block would never grow cold */
}

static void a_read_never_sees_half_a_write(void)
{
    for (uint64_t mem = 0; mem <= MIB; mem += MIB) {
        struct race race = {rig_new((struct rig_config){.mem = mem, .spill = mem}), rewrite_block,
                            read_block, .rounds = mem ? 160 : 800, .pace = 16};
        rig_put_text(race.rig, "filler", "");
        assert_ok(rcufs_open(race.rig, "file", O_RDWR | O_CREAT, 0644, &race.file));
        finish(&race);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("instants", a_file_that_rename_replaces_is_always_there_and_whole);
    TEST("instants", a_file_that_rollback_replaces_is_always_there_and_whole);
    TEST("instants", a_file_that_rollback_replaces_can_always_be_cloned);
    TEST("instants", a_snapshot_or_clone_is_one_instant);
    TEST("instants", a_read_never_sees_half_a_write);
    return g_test_run();
}
