/*
 * Readers neither store to the tree nor allocate. All that rcufs takes from malloc() here comes
 * from one mapping, which the tests write-protect.
 */
#include <signal.h>
#include <sys/mman.h>

#include "fs/core/xattr.h"
#include "fs/data/view.h"
#include "tests/unit/rig.h"

#define ARENA_BYTES (16 * MIB)
#define DEEP "a/b/c/d/e/file"

static char *arena;
static size_t arena_used;
static unsigned allocations;
static volatile sig_atomic_t stores;

WRAPPED(pool_alloc);
WRAPPED(pages_alloc);
WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(aligned_alloc);
WRAPPED(free);

void *__wrap_pool_alloc(struct pool *pool, size_t size)
{
    allocations++;
    return __real_pool_alloc(pool, size);
}

bool __wrap_pages_alloc(struct pages *pages, char **out, unsigned count)
{
    allocations++;
    return __real_pages_alloc(pages, out, count);
}

/* Nothing is reused, so all of it is zero. */
void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    const size_t start = (arena_used + alignment - 1) / alignment * alignment;
    arena_used = start + size;
    g_assert_cmpuint(arena_used, <=, ARENA_BYTES);
    allocations++;
    return arena + start;
}

void *__wrap_malloc(size_t size)
{
    return __wrap_aligned_alloc(alignof(max_align_t), size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return __wrap_malloc(count * size);
}

void *__wrap_realloc(void *old, size_t size)
{
    void *const fresh = __wrap_malloc(size);
    return old ? memmove(fresh, old, size) : fresh;
}

void __wrap_free(void *object)
{
    if ((uintptr_t)object - (uintptr_t)arena >= ARENA_BYTES)
        __real_free(object);
}

/* Lets the store through once it is counted. Any other fault comes again, and is fatal. */
static void note_store(int number)
{
    (void)number;
    stores++;
    mprotect(arena, ARENA_BYTES, PROT_READ | PROT_WRITE);
}

static void protect_arena(void)
{
    const struct sigaction once = {.sa_handler = note_store, .sa_flags = (int)SA_RESETHAND};
    assert_ok(sigaction(SIGSEGV, &once, NULL));
    assert_ok(mprotect(arena, ARENA_BYTES, PROT_READ));
}

static struct rcufs *sample(void)
{
    static char bytes[3 * BLOCK_BYTES];
    struct rcufs *const rig = rig_new((struct rig_config){0});
    static const char *const dirs[] = {"a", "a/b", "a/b/c", "a/b/c/d", "a/b/c/d/e"};
    for (size_t i = 0; i < G_N_ELEMENTS(dirs); i++)
        assert_ok(rcufs_mkdir(rig, dirs[i], 0755));
    rig_put(rig, DEEP, bytes, sizeof bytes);
    assert_ok(rcufs_truncate(rig, DEEP, 4 * BLOCK));
    assert_ok(rcufs_symlink(rig, "/a/b/../b/c", "a/link"));
    return rig;
}

static void a_walk_and_a_stat_store_nothing_to_the_tree(void)
{
    struct rcufs *const rig = sample();
    struct inode *const file = rig_find(rig, DEEP);
    struct stat attributes;

    protect_arena();
    assert_ok(rcufs_stat(rig, DEEP, &attributes));
    assert_ok(rcufs_stat(rig, "/a/./link//d/e/file", &attributes));
    g_assert_cmpint(attributes.st_size, ==, 4 * BLOCK);
    assert_ok(rcufs_lstat(rig, "a/link", &attributes));
    assert_fails(rcufs_stat(rig, "a/b/missing", &attributes), ENOENT);
    inode_stat(file, &attributes);
    g_assert_cmpint(stores, ==, 0);

    /* A reference is a store, and shows that one would have been seen. */
    inode_put(rig->fs, file);
    g_assert_cmpint(stores, ==, 1);
    rig_free(rig);
}

static bool visit_nothing(void *context, const struct listed *entry)
{
    (void)context;
    (void)entry;
    return true;
}

static void lookup_getattr_and_read_allocate_nothing(void)
{
    static char bytes[5 * BLOCK_BYTES];
    struct rcufs *const rig = sample();
    struct fs *const fs = rig->fs;
    struct stat attributes;
    struct data_view view;
    struct inode *file;

    allocations = 0;
    struct inode *const dir = rig_find(rig, "a/link/d/e");
    assert_fails(names_lookup(fs, dir, name_of("missing"), &file), ENOENT);
    assert_ok(names_lookup(fs, dir, name_of("file"), &file));
    assert_ok(names_list(dir, 0, visit_nothing, NULL));
    inode_stat(file, &attributes);
    assert_ok(rcufs_stat(rig, DEEP, &attributes));
    assert_fails(xattr_get(file, "user.x", NULL, 0), ENODATA);
    g_assert_cmpint(file_read(fs, file, bytes, sizeof bytes, 0), ==, 4 * BLOCK);
    assert_ok(file_view(fs, file, 3 * BLOCK, 0, false, &view));
    view_unpin(&view);
    inode_put(fs, file);
    inode_put(fs, dir);
    g_assert_cmpuint(allocations, ==, 0);

    assert_ok(rcufs_mkdir(rig, "new", 0755));
    g_assert_cmpuint(allocations, >, 0);
    rig_free(rig);
}

int main(int argc, char **argv)
{
    arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    g_test_init(&argc, &argv, NULL);
    g_assert_true(arena != MAP_FAILED);
    TEST("readers", a_walk_and_a_stat_store_nothing_to_the_tree);
    TEST("readers", lookup_getattr_and_read_allocate_nothing);
    return g_test_run();
}
