/* A broken locking contract ends a checked build. Only such builds have this program. */
#ifndef RCUFS_LOCKDEP
#define RCUFS_LOCKDEP /* for the linter, which takes another build's flags */
#endif

#include <sys/prctl.h>

#include "base/rcu.h"
#include "dcache/dcache.h"
#include "tests/unit/rig.h"

static struct rwlock directory = {.class = LOCK_DIRECTORY};
static struct rwlock files[2] = {{.class = LOCK_FILE}, {.class = LOCK_FILE}};

/* Returns true in a child, which must then fail an assertion that matches pattern. */
static bool must_abort(const char *pattern)
{
    if (g_test_subprocess())
        return !prctl(PR_SET_DUMPABLE, 0);
    g_test_trap_subprocess(NULL, 0, 0);
    g_test_trap_assert_failed();
    g_test_trap_assert_stderr(pattern);
    return false;
}

static void locks_may_be_taken_in_order_or_tried_in_any(void)
{
    rwlock_lock(&files[0]);
    rwlock_lock(&files[1]);
    g_assert_true(rwlock_try_lock(&directory));
    rwlock_assert_held(&directory);
    g_assert_cmpint(lockdep_innermost(), ==, LOCK_FILE);
    rwlock_unlock(&files[0]);
    rwlock_unlock(&files[1]);
    rwlock_unlock(&directory);
    g_assert_cmpint(lockdep_innermost(), ==, LOCK_OUTER);
}

static void a_directory_after_a_file_is_caught(void)
{
    if (must_abort("*lock order*")) {
        rwlock_lock(&files[0]);
        rwlock_lock(&directory);
    }
}

static void files_out_of_address_order_are_caught(void)
{
    if (must_abort("*nesting*")) {
        rwlock_lock(&files[1]);
        rwlock_lock(&files[0]);
    }
}

static void lock_directory(void *context, unsigned number, GRand *rand)
{
    (void)number, (void)rand;
    rwlock_lock(context);
}

static void unlocking_another_threads_lock_is_caught(void)
{
    if (must_abort("*rwlock_unlock*")) {
        rig_threads(1, lock_directory, &directory);
        rwlock_unlock(&directory);
    }
}

static void changing_an_unlocked_directory_is_caught(void)
{
    if (must_abort("*dcache_prepare*lockdep_holds*")) {
        struct tree tree = {0};
        struct node dir = {0};
        dcache_prepare(&tree, &dir, name_of("a"));
    }
}

static void a_lookup_outside_a_read_section_is_caught(void)
{
    if (must_abort("*dcache_find_rcu*lockdep_rcu_depth*")) {
        const struct tree tree = {0};
        const struct node dir = {0};
        uint32_t seq;
        dcache_find_rcu(&tree, &dir, name_of("a"), &seq);
    }
}

static void a_grace_period_inside_a_read_section_is_caught(void)
{
    if (must_abort("*rcu_grace_period*lockdep_rcu_depth*")) {
        rcu_section_begin();
        rcu_grace_period();
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("order", locks_may_be_taken_in_order_or_tried_in_any);
    TEST("order", a_directory_after_a_file_is_caught);
    TEST("order", files_out_of_address_order_are_caught);
    TEST("owner", unlocking_another_threads_lock_is_caught);
    TEST("owner", changing_an_unlocked_directory_is_caught);
    TEST("rcu", a_lookup_outside_a_read_section_is_caught);
    TEST("rcu", a_grace_period_inside_a_read_section_is_caught);
    return g_test_run();
}
