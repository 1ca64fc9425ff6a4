#include <unistd.h>

#include "fs/core/export.h"
#include "fs/data/view.h"
#include "tests/unit/model.h"

#define PUNCH (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)

static char noise[4 * BLOCK_BYTES];

static void run_model(const void *data)
{
    const struct rig_config *const config = data;
    struct rcufs *const rig = rig_new(*config);
    g_autoptr(GRand) rand = g_rand_new_with_seed(2);
    struct model *const model =
        model_new(rig->fs, rig_create(rig, "a"), rig_create(rig, "b"), config->size);

    /* Under a budget, older snapshots' blocks are what crowds the model's out. */
    for (unsigned step = 0; step < 3000; step++) {
        model_step(model, rand);
        const char name[] = {(char)('0' + step / 16 % (config->mem ? 8 : 1)), '\0'};
        if (step % 16 == 0 && rcufs_snapshot(rig, name) == -EEXIST)
            assert_ok(rcufs_snapshot_delete(rig, name));
    }
    g_assert_cmpuint(model->stored, >, 1000);
    g_assert_cmpint(model->refused > 0, ==, config->size > 0);
    g_assert_cmpint(rig_usage(rig).misses > 0, ==, config->mem > 0);
    model_free(model);
    rig_free(rig);
}

static int compare_numbers(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

static void an_index_agrees_with_a_sorted_array(void)
{
    enum {
        COUNT = 48 * 4
    };
    static struct block blocks[COUNT];
    uint64_t numbers[COUNT];
    bool present[COUNT] = {false};
    for (unsigned i = 0; i < COUNT; i++)
        numbers[i] = i < 48 ? i : ((UINT64_C(1) << (6 + i % 41)) + (i - 48) / 41);
    qsort(numbers, COUNT, sizeof *numbers, compare_numbers);

    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct store *const store = &rig->fs->store;
    struct index index = {NULL};
    g_autoptr(GRand) rand = g_rand_new_with_seed(3);
    for (unsigned step = 0; step < 10000 + COUNT; step++) {
        const unsigned i = step < 10000 ? rig_below(rand, COUNT) : step - 10000;
        const bool wanted = step < 10000 && rig_below(rand, 10) < step / 1000;
        if (wanted)
            assert_ok(index_set(store, &index, numbers[i], &blocks[i], 0));
        else if (present[i])
            index_remove(store, &index, numbers[i]);
        present[i] = wanted;

        unsigned next = rig_below(rand, COUNT);
        uint64_t number = numbers[next];
        g_assert_true(index_find(&index, number) == (present[next] ? &blocks[next] : NULL));
        while (next < COUNT && !present[next])
            next++;
        g_assert_true(index_next(&index, &number) == (next < COUNT ? &blocks[next] : NULL));
        g_assert_true(next == COUNT || number == numbers[next]);
        g_assert_cmpuint(index_bytes(&index), ==, counter_read(&store->index).used);
    }
    g_assert_null(index.root);
    rig_free(rig);
}

static void pages_keep_their_bytes_while_others_are_freed_and_trimmed(void)
{
    enum {
        COUNT = 1500
    };
    static char *list[COUNT];
    struct pages pages;
    assert_ok(pages_init(&pages, 0));
    g_assert_true(pages_alloc(&pages, list, COUNT));
    for (unsigned i = 0; i < COUNT; i++)
        memset(list[i], (int)(1 + i % 255), PAGE_BYTES);
    for (unsigned i = 0; i < COUNT; i++)
        if (i % 7)
            pages_free(&pages, &list[i], 1);
    pages_trim(&pages);

    for (unsigned i = 0; i < COUNT; i += 7) {
        g_assert_cmpuint((unsigned char)list[i][0], ==, 1 + i % 255);
        g_assert_cmpuint((unsigned char)list[i][PAGE_BYTES - 1], ==, 1 + i % 255);
        pages_free(&pages, &list[i], 1);
    }
    g_assert_cmpuint(pages_destroy(&pages), ==, 0);
}

static void a_sparse_file_costs_what_is_written(void)
{
    const uint64_t far = UINT64_C(50) << 50;
    struct rcufs *const rig = rig_new((struct rig_config){.size = 3 * PAGE});
    struct inode *const file = rig_create(rig, "file");
    assert_ok(rig_write(rig->fs, file, "a", 1, 0, NULL));
    assert_ok(rig_write(rig->fs, file, "b", 1, far, NULL));
    assert_ok(rig_write(rig->fs, file, "c", 1, DATA_SIZE_MAX - 1, NULL));
    assert_fails(rig_write(rig->fs, file, "d", 1, DATA_SIZE_MAX, NULL), EFBIG);
    g_assert_cmpuint(counter_read(&rig->fs->store.index).used, <, PAGE);

    char bytes[3];
    g_assert_cmpint(file_read(rig->fs, file, bytes, sizeof bytes, far - 1), ==, 3);
    assert_ok(memcmp(bytes, "\0b", 3));
    g_assert_cmpint(file_read(rig->fs, file, bytes, sizeof bytes, DATA_SIZE_MAX - 1), ==, 1);
    g_assert_cmpint(file_seek(file, 0, SEEK_HOLE), ==, PAGE);
    g_assert_cmpint(file_seek(file, PAGE, SEEK_DATA), ==, (int64_t)far);
    assert_ok(rig_truncate(rig->fs, file, far));
    assert_fails(file_seek(file, PAGE, SEEK_DATA), ENXIO);
    g_assert_cmpuint(rig_usage(rig).used, ==, PAGE);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void a_copy_shares_blocks_until_one_is_written(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    rig_put(rig, "from", noise, 3 * BLOCK + 100);
    const struct file_range from = {rig_find(rig, "from"), 0};
    const struct file_range to = {rig_create(rig, "to"), 0};
    assert_ok(rig_copy(rig->fs, from, to, MIB, NULL));
    g_assert_cmpuint(rig_usage(rig).used, ==, 3 * BLOCK + PAGE);

    assert_ok(rig_write(rig->fs, from.inode, "x", 1, BLOCK + 1, NULL));
    g_assert_cmpuint(rig_usage(rig).used, ==, 4 * BLOCK + PAGE);
    rig_expect(rig, "to", noise, 3 * BLOCK + 100);
    inode_put(rig->fs, from.inode);
    inode_put(rig->fs, to.inode);
    rig_free(rig);
}

static void a_reserved_range_can_be_written_on_a_full_filesystem(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.size = 3 * BLOCK});
    rig_put(rig, "file", noise, BLOCK);
    assert_ok(rcufs_clone(rig, "file", "clone"));
    struct inode *const file = rig_find(rig, "file");
    assert_fails(rig_allocate(rig->fs, file, 0, 0, 2 * BLOCK + 1), ENOSPC);
    g_assert_cmpuint(rig_usage(rig).used, ==, BLOCK);

    assert_ok(rig_allocate(rig->fs, file, FALLOC_FL_KEEP_SIZE, 0, 2 * BLOCK));
    g_assert_cmpuint(rig_usage(rig).used, ==, 3 * BLOCK);
    assert_ok(rig_write(rig->fs, file, noise + 1, 2 * BLOCK, 0, NULL));
    assert_fails(rig_write(rig->fs, file, "x", 1, 2 * BLOCK, NULL), ENOSPC);
    rig_expect(rig, "clone", noise, BLOCK);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void a_full_filesystem_lets_shared_files_shrink(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.size = 2 * BLOCK});
    rig_put(rig, "file", noise, 2 * BLOCK);
    assert_ok(rcufs_clone(rig, "file", "clone"));
    struct inode *const file = rig_find(rig, "file");
    assert_fails(rig_write(rig->fs, file, "x", 1, 0, NULL), ENOSPC);
    assert_ok(rig_truncate(rig->fs, file, BLOCK + 10));
    assert_ok(rig_allocate(rig->fs, file, PUNCH, 10, PAGE));
    rig_expect(rig, "clone", noise, 2 * BLOCK);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void mapped_pages_may_overdraw_by_the_reserve_and_no_more(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.size = BLOCK});
    struct inode *const file = rig_create(rig, "file");
    const unsigned pass = fs_enter(rig->fs);
    uint64_t stored = 0;
    int rc;
    do {
        struct progress progress = {.urgent = true};
        rc = file_write(rig->fs, file, noise, sizeof noise, stored, &progress);
        stored += progress.done;
    } while (!rc);
    fs_leave(rig->fs, pass);
    assert_fails(rc, ENOSPC);
    g_assert_cmpuint(stored, ==, BLOCK + 8 * MIB);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void holes_that_the_kernel_has_read_are_data_until_it_forgets(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    struct inode *const file = rig_create(rig, "file");
    struct data_view view;
    assert_ok(rig_truncate(rig->fs, file, MIB));
    inode_get(file);
    export_lend(rig->fs, file);
    assert_ok(file_view(rig->fs, file, 2 * PAGE, BLOCK, true, &view));
    view_unpin(&view);
    g_assert_cmpint(file_seek(file, 0, SEEK_DATA), ==, BLOCK);
    g_assert_cmpint(file_seek(file, BLOCK, SEEK_HOLE), ==, BLOCK + 2 * PAGE);
    g_assert_cmpint(rig_stat(rig, "file").st_blocks, ==, 2 * PAGE / 512);

    export_forget(rig->fs, file, 1);
    assert_fails(file_seek(file, 0, SEEK_DATA), ENXIO);
    g_assert_cmpint(rig_stat(rig, "file").st_blocks, ==, 0);
    inode_put(rig->fs, file);
    rig_free(rig);
}

/* A change to make once, in the middle of a read. */
static struct rcufs *truncate_after_find, *rewrite_after_unpin;

WRAPPED(index_find);
WRAPPED(view_unpin);

static void truncate_file(void *rig, unsigned number, GRand *rand)
{
    (void)number, (void)rand;
    assert_ok(rcufs_truncate(rig, "file", 100));
}

struct block *__wrap_index_find(const struct index *index, uint64_t number)
{
    struct block *const block = __real_index_find(index, number);
    if (truncate_after_find)
        rig_threads(1, truncate_file, g_steal_pointer(&truncate_after_find));
    return block;
}

void __wrap_view_unpin(struct data_view *view)
{
    __real_view_unpin(view);
    if (rewrite_after_unpin)
        rig_put(g_steal_pointer(&rewrite_after_unpin), "file", noise + 1, PAGE);
}

static void a_read_that_a_change_overtakes_gives_one_state_of_the_file(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    rig_put(rig, "file", noise, 2 * PAGE);
    struct inode *const file = rig_find(rig, "file");
    char bytes[2 * PAGE_BYTES];

    truncate_after_find = rig;
    g_assert_cmpint(file_read(rig->fs, file, bytes, sizeof bytes, 0), ==, 100);
    rewrite_after_unpin = rig;
    g_assert_cmpint(file_read(rig->fs, file, bytes, sizeof bytes, 0), ==, 100);
    assert_ok(memcmp(bytes, noise, 100));
    rig_expect(rig, "file", noise + 1, PAGE);
    inode_put(rig->fs, file);
    rig_free(rig);
}

/* With few enough places the set must be exact; with more it may only err on the large side. */
static void check_ranges(struct pool *pool, unsigned places, bool exact)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(4);
    g_autofree bool *exposed = g_new0(bool, places + 4);
    struct ranges *set = NULL;
    for (unsigned step = 0; step < 500; step++) {
        const unsigned start = rig_below(rand, places);
        const unsigned end = start + 1 + rig_below(rand, 4);
        const bool add = g_rand_boolean(rand);
        if (add)
            ranges_add(pool, &set, start, end);
        else
            ranges_remove(set, start, end);
        memset(exposed + start, add, end - start);

        uint64_t bytes = 0;
        for (unsigned at = 0; at < places + 4; at++) {
            const bool inside = ranges_next(set, at) == at;
            g_assert_true(exact ? inside == exposed[at] : inside >= exposed[at]);
            g_assert_true(inside == (ranges_skip(set, at) > at));
            bytes += inside;
        }
        g_assert_cmpuint(ranges_bytes(set), ==, bytes);
    }
    ranges_clear(pool, &set);
}

static void a_set_of_ranges_never_loses_a_range(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){0});
    check_ranges(&rig->fs->tree.pool, 50, true);
    check_ranges(&rig->fs->tree.pool, 600, false);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_noise(noise, sizeof noise, 1);
    g_test_add_data_func("/data/files_equal_a_flat_model", &(struct rig_config){0}, run_model);
    g_test_add_data_func("/data/files_equal_a_flat_model_at_the_size_limit",
                         &(struct rig_config){.size = 4 * BLOCK}, run_model);
    g_test_add_data_func("/data/files_equal_a_flat_model_while_they_spill",
                         &(struct rig_config){.mem = MIB, .spill = true}, run_model);
    TEST("data", a_sparse_file_costs_what_is_written);
    TEST("data", a_copy_shares_blocks_until_one_is_written);
    TEST("data", a_reserved_range_can_be_written_on_a_full_filesystem);
    TEST("data", a_full_filesystem_lets_shared_files_shrink);
    TEST("data", mapped_pages_may_overdraw_by_the_reserve_and_no_more);
    TEST("data", a_read_that_a_change_overtakes_gives_one_state_of_the_file);
    TEST("index", an_index_agrees_with_a_sorted_array);
    TEST("pages", pages_keep_their_bytes_while_others_are_freed_and_trimmed);
    TEST("ranges", holes_that_the_kernel_has_read_are_data_until_it_forgets);
    TEST("ranges", a_set_of_ranges_never_loses_a_range);
    return g_test_run();
}
