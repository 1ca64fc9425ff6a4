#include <sys/mman.h>
#include <syslog.h>
#include <unistd.h>

#include "fs/data/evict.h"
#include "tests/unit/rig.h"

static char noise[8 * MIB], prose[8 * MIB];

/* The faults here are staged, so they are counted and kept out of the system's log. */
static atomic_uint complaints;

WRAPPED(syslog);
void __wrap___syslog_chk(int priority, int flag, const char *format, ...);

void __wrap_syslog(int priority, const char *format, ...)
{
    (void)priority;
    (void)format;
    complaints++;
}

void __wrap___syslog_chk(int priority, int flag, const char *format, ...)
{
    (void)flag;
    __wrap_syslog(priority, "%s", format);
}

static uint64_t disk_bytes(int fd)
{
    struct stat attributes;
    assert_ok(fstat(fd, &attributes));
    return (uint64_t)attributes.st_blocks * 512;
}

static void spill_extents_never_overlap_and_are_reused_and_given_back(void)
{
    struct {
        uint64_t offset;
        size_t length;
    } extents[64] = {0};
    struct spill spill;
    const int fd = memfd_create("spill", 0);
    g_autoptr(GRand) rand = g_rand_new_with_seed(5);
    char *const buffer = aligned_alloc(SPILL_UNIT, BLOCK);
    assert_ok(spill_open(&spill, fd));

    const unsigned steps = 1500;
    for (unsigned step = 0; step < steps + G_N_ELEMENTS(extents); step++) {
        const unsigned i = step < steps ? rig_below(rand, G_N_ELEMENTS(extents)) : step - steps;
        if (extents[i].length) {
            assert_ok(
                spill_read(&spill, buffer, spill_rounded(extents[i].length), extents[i].offset));
            assert_ok(memcmp(buffer, noise + i, extents[i].length));
            spill_free(&spill, extents[i].offset, extents[i].length);
            extents[i].length = 0;
        } else if (step < steps) {
            extents[i].length = 1 + rig_below(rand, BLOCK);
            assert_ok(spill_alloc(&spill, extents[i].length, &extents[i].offset));
            g_assert_cmpuint(extents[i].offset, <, G_N_ELEMENTS(extents) * BLOCK);
            assert_ok(spill_write(&spill, memcpy(buffer, noise + i, BLOCK),
                                  spill_rounded(extents[i].length), extents[i].offset));
        }
        if (step % 10 == 0)
            spill_reclaim(&spill);
    }
    spill_reclaim(&spill);
    g_assert_cmpuint(disk_bytes(fd), ==, 0);
    free(buffer);
    spill_close(&spill);
    close(fd);
}

static void text_is_compressed_to_fit(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = 2 * MIB});
    rig_put(rig, "file", prose, sizeof prose);
    rig_expect(rig, "file", prose, sizeof prose);
    const struct fs_usage usage = rig_usage(rig);
    g_assert_cmpuint(usage.compressed, >, 0);
    g_assert_cmpuint(usage.hot + usage.compressed, <=, 2 * MIB);
    g_assert_cmpuint(usage.used, ==, sizeof prose);
    rig_free(rig);
}

static void what_will_not_compress_is_spilled_and_its_room_given_back(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB, .spill = true});
    const int fd = rig->fs->store.cold->spill.fd;
    rig_put(rig, "file", noise, sizeof noise);
    g_assert_cmpuint(rig_usage(rig).spilled, >=, sizeof noise - MIB);
    g_assert_cmpuint(disk_bytes(fd), >=, sizeof noise - MIB);
    rig_expect(rig, "file", noise, sizeof noise);

    assert_ok(rcufs_unlink(rig, "file"));
    while (disk_bytes(fd))
        g_usleep(1000);
    rig_free(rig);
}

/* Writes noise until it is refused, and returns how much went in. */
static uint64_t fill(struct rcufs *rig, const char *path)
{
    uint64_t done;
    struct inode *const file = rig_create(rig, path);
    assert_fails(rig_write(rig->fs, file, noise, sizeof noise, 0, &done), ENOSPC);
    inode_put(rig->fs, file);
    return done;
}

static void a_full_budget_refuses_writers_and_says_so_in_statfs(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = 2 * MIB});
    struct statvfs before;
    struct statvfs after;
    assert_ok(rcufs_statfs(rig, &before));
    const uint64_t stored = fill(rig, "file");
    assert_ok(rcufs_statfs(rig, &after));
    g_assert_cmpuint(stored, >=, before.f_bavail * before.f_frsize);
    g_assert_cmpuint(before.f_bavail * before.f_frsize, >, MIB);
    g_assert_cmpuint(stored, <=, 2 * MIB);
    g_assert_cmpuint(after.f_bavail, ==, 0);

    rig_expect(rig, "file", noise, stored);
    assert_ok(rcufs_unlink(rig, "file"));
    rig_put(rig, "file", noise, MIB);
    rig_free(rig);
}

static void a_full_budget_lets_any_number_of_files_shrink(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB});
    for (char path[] = "a"; *path <= 'p'; ++*path)
        rig_put(rig, path, prose, BLOCK);
    fill(rig, "filler");
    for (char path[] = "a"; *path <= 'p'; ++*path) {
        assert_ok(rcufs_truncate(rig, path, BLOCK - 1));
        rig_expect(rig, path, prose, BLOCK - 1);
    }
    rig_free(rig);
}

/* A page that straddles two cold blocks goes into a third that is shared, at every level of room.
 */
static void a_copy_between_cold_blocks_ends_however_little_room_there_is(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB});
    rig_put(rig, "from", prose, 2 * BLOCK);
    uint64_t filled = fill(rig, "filler");
    const struct file_range from = {rig_find(rig, "from"), BLOCK - 100};
    char bytes[200];
    unsigned copies = 0;

    for (unsigned round = 0; round < 16; round++) {
        filled -= BLOCK / 4;
        assert_ok(rcufs_truncate(rig, "filler", (int64_t)filled));
        assert_ok(rcufs_clone(rig, "from", "to"));
        const struct file_range to = {rig_find(rig, "to"), 0};
        const int rc = rig_copy(rig->fs, from, to, sizeof bytes, NULL);
        if (rc) {
            assert_fails(rc, ENOSPC);
        } else {
            g_assert_cmpint(file_read(rig->fs, to.inode, bytes, sizeof bytes, 0), ==, sizeof bytes);
            assert_ok(memcmp(bytes, prose + from.offset, sizeof bytes));
            copies++;
        }
        inode_put(rig->fs, to.inode);
        assert_ok(rcufs_unlink(rig, "to"));
    }
    g_assert_cmpuint(copies, >, 4);
    inode_put(rig->fs, from.inode);
    rig_free(rig);
}

static void a_full_spill_disk_refuses_writers_and_loses_nothing(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB, .spill = true});
    const int fd = rig->fs->store.cold->spill.fd;
    assert_ok(ftruncate(fd, 2 * MIB));
    assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW));
    complaints = 0;

    const uint64_t stored = fill(rig, "file");
    g_assert_cmpuint(stored, >, 2 * MIB);
    g_assert_cmpuint(complaints, >, 0);
    rig_expect(rig, "file", noise, stored);
    assert_ok(rcufs_unlink(rig, "file"));
    rig_put(rig, "file", noise, 2 * MIB);
    rig_expect(rig, "file", noise, 2 * MIB);
    rig_free(rig);
}

static struct block *block_of(const struct inode *file, uint64_t number)
{
    return index_find(&file->data.index, number);
}

static void check_damage(const char *contents)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB, .spill = true});
    rig_put(rig, "file", contents, 2 * BLOCK);
    struct inode *const file = rig_find(rig, "file");
    while (block_of(file, 0)->form != BLOCK_SPILLED)
        rig_put(rig, "filler", noise, sizeof noise);

    const int fd = rig->fs->store.cold->spill.fd;
    const off_t place = (off_t)block_of(file, 0)->spilled.offset;
    char *const bytes = aligned_alloc(SPILL_UNIT, BLOCK);
    g_assert_cmpint(pread(fd, bytes, SPILL_UNIT, place), ==, SPILL_UNIT);
    bytes[100] ^= 1;
    g_assert_cmpint(pwrite(fd, bytes, SPILL_UNIT, place), ==, SPILL_UNIT);

    complaints = 0;
    assert_fails(file_read(rig->fs, file, bytes, 1, BLOCK - 1), EIO);
    assert_fails(rig_write(rig->fs, file, "x", 1, 0, NULL), EIO);
    g_assert_cmpuint(complaints, ==, 2);
    g_assert_cmpint(file_read(rig->fs, file, bytes, BLOCK, BLOCK), ==, BLOCK);
    assert_ok(rig_write(rig->fs, file, contents, BLOCK, 0, NULL));
    rig_expect(rig, "file", contents, 2 * BLOCK);
    free(bytes);
    inode_put(rig->fs, file);
    rig_free(rig);
}

static void a_damaged_block_reads_as_eio_until_it_is_overwritten(void)
{
    check_damage(noise);
    check_damage(prose);
}

static void a_scan_leaves_the_working_set_in_memory(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = 4 * MIB, .spill = true});
    rig_put(rig, "large", noise, sizeof noise);
    rig_put(rig, "working", prose, MIB);
    for (unsigned i = 0; i < 3; i++)
        rig_expect(rig, "working", prose, MIB);

    rig_put(rig, "larger", noise, sizeof noise);
    rig_expect(rig, "large", noise, sizeof noise);
    rig_expect(rig, "larger", noise, sizeof noise);
    const struct fs_usage before = rig_usage(rig);
    rig_expect(rig, "working", prose, MIB);
    g_assert_cmpuint(before.misses, >=, (2 * sizeof noise - 4 * MIB) / BLOCK);
    g_assert_cmpuint(rig_usage(rig).misses, ==, before.misses);
    g_assert_cmpuint(rig_usage(rig).hits, ==, before.hits + MIB / BLOCK);
    rig_free(rig);
}

static void cold_blocks_are_cloned_and_rolled_back_without_being_read(void)
{
    struct rcufs *const rig = rig_new((struct rig_config){.mem = MIB, .spill = true});
    rig_put(rig, "file", noise, 4 * MIB);
    assert_ok(rcufs_snapshot(rig, "start"));
    assert_ok(rcufs_clone(rig, "file", "clone"));
    rig_put(rig, "file", prose, 4 * MIB);
    assert_ok(rcufs_rollback(rig, "start"));
    g_assert_cmpuint(rig_usage(rig).misses, ==, 0);
    rig_expect(rig, "file", noise, 4 * MIB);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_noise(noise, sizeof noise, 1);
    rig_prose(prose, sizeof prose, 2);
    TEST("spill", spill_extents_never_overlap_and_are_reused_and_given_back);
    TEST("cold", text_is_compressed_to_fit);
    TEST("cold", what_will_not_compress_is_spilled_and_its_room_given_back);
    TEST("cold", a_full_budget_refuses_writers_and_says_so_in_statfs);
    TEST("cold", a_full_budget_lets_any_number_of_files_shrink);
    TEST("cold", a_copy_between_cold_blocks_ends_however_little_room_there_is);
    TEST("cold", a_full_spill_disk_refuses_writers_and_loses_nothing);
    TEST("cold", a_damaged_block_reads_as_eio_until_it_is_overwritten);
    TEST("cold", a_scan_leaves_the_working_set_in_memory);
    TEST("cold", cold_blocks_are_cloned_and_rolled_back_without_being_read);
    return g_test_run();
}
