#include "tests/unit/rig.h"

/* Moves to the nth CPU that this process may use, or to the last. */
static void move_to_cpu(unsigned n)
{
    static cpu_set_t allowed;
    if (!CPU_COUNT(&allowed))
        assert_ok(sched_getaffinity(0, sizeof allowed, &allowed));

    cpu_set_t one;
    CPU_ZERO(&one);
    for (size_t cpu = 0, seen = 0; cpu < CPU_SETSIZE && seen <= n; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            seen++;
        }
    }
    assert_ok(sched_setaffinity(0, sizeof one, &one));
}

static void a_charge_takes_back_the_credit_of_other_cpus(void)
{
    struct counter counter;
    assert_ok(counter_init(&counter, 100, 30));
    move_to_cpu(0);
    g_assert_true(counter_charge(&counter, 1, 0));
    g_assert_cmpuint(counter_estimate(&counter), ==, 31);
    g_assert_cmpuint(counter_read(&counter).used, ==, 1);

    move_to_cpu(1);
    g_assert_false(counter_charge(&counter, 100, 0));
    g_assert_true(counter_charge(&counter, 99, 0));
    g_assert_false(counter_charge(&counter, 1, 0));
    g_assert_true(counter_charge(&counter, 0, 0));
    counter_destroy(&counter);
}

static void an_overdraft_is_bounded_and_repaid_first(void)
{
    struct counter counter;
    assert_ok(counter_init(&counter, 100, 30));
    g_assert_false(counter_charge(&counter, 111, 10));
    g_assert_true(counter_charge(&counter, 110, 10));
    counter_release(&counter, 6);
    g_assert_false(counter_charge(&counter, 1, 0));
    counter_release(&counter, 6);
    g_assert_false(counter_charge(&counter, 3, 0));
    g_assert_true(counter_charge(&counter, 2, 0));
    counter_destroy(&counter);
}

static void a_counter_remembers_its_peak(void)
{
    struct counter counter;
    assert_ok(counter_init(&counter, 1000, 30));
    g_assert_true(counter_charge(&counter, 500, 0));
    g_assert_true(counter_charge(&counter, 7, 0));
    counter_release(&counter, 507);
    g_assert_cmpuint(counter_read(&counter).used, ==, 0);
    g_assert_cmpuint(counter_read(&counter).peak, ==, 507);
    counter_destroy(&counter);
}

static void a_limit_can_fall_to_what_is_used_and_no_further(void)
{
    struct counter counter;
    assert_ok(counter_init(&counter, 1000, 30));
    g_assert_true(counter_charge(&counter, 10, 0));
    g_assert_false(counter_set_limit(&counter, 9));
    g_assert_cmpuint(counter_read(&counter).limit, ==, 1000);
    g_assert_true(counter_set_limit(&counter, 10));
    g_assert_false(counter_charge(&counter, 1, 0));
    counter_destroy(&counter);
}

static void statistics_sum_every_cpu_and_never_repeat_a_number(void)
{
    struct statistics statistics;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    assert_ok(statistics_init(&statistics));
    for (unsigned i = 0; i < 20; i++) {
        move_to_cpu(i % 2);
        statistics_add(&statistics, 0, i % 2 ? -1 : 3);
        g_assert_true(g_hash_table_add(seen, GSIZE_TO_POINTER(statistics_unique(&statistics, 1))));
    }
    g_assert_cmpuint(statistics_sum(&statistics, 0), ==, 20);
    statistics_add(&statistics, 0, -21);
    g_assert_cmpuint(statistics_sum(&statistics, 0), ==, 0);
    statistics_destroy(&statistics);
}

static void a_pool_counts_its_objects_and_bounds_its_cache(void)
{
    enum {
        COUNT = 20000
    };
    static void *objects[COUNT];
    struct pool pool;
    assert_ok(pool_init(&pool));
    move_to_cpu(0);
    for (size_t i = 0; i < COUNT; i++)
        objects[i] = memset(pool_alloc(&pool, 1 + i % 700), 1, 1 + i % 700);
    g_assert_cmpuint(pool_live(&pool), ==, COUNT);

    move_to_cpu(1);
    for (size_t i = 0; i < COUNT; i++)
        pool_free(&pool, objects[i], 1 + i % 700);
    g_assert_cmpuint(pool_live(&pool), ==, 0);
    g_assert_cmpuint(pool_cached(&pool), >, 0);
    g_assert_cmpuint(pool_cached(&pool), <=, POOL_CACHE_MAX);
    pool_trim(&pool);
    g_assert_cmpuint(pool_cached(&pool), ==, 0);
    pool_destroy(&pool);
}

static void deferred_holds_objects_up_to_its_bound(void)
{
    const size_t size = 1000;
    struct pool pool;
    struct deferred deferred;
    assert_ok(pool_init(&pool));
    assert_ok(deferred_init(&deferred, &pool));
    move_to_cpu(0);

    size_t most = 0;
    for (size_t retired = 0; retired < 4 * DEFERRED_BACKLOG; retired += size) {
        deferred_free(&deferred, pool_alloc(&pool, size), size);
        deferred_poll(&deferred);
        g_assert_cmpuint(pool_live(&pool) * size, ==, deferred_backlog(&deferred));
        most = MAX(most, deferred_backlog(&deferred));
    }
    g_assert_cmpuint(most, ==, DEFERRED_BACKLOG / size * size);
    move_to_cpu(1);
    deferred_drain(&deferred);
    g_assert_cmpuint(pool_live(&pool), ==, 0);
    deferred_destroy(&deferred);
    pool_destroy(&pool);
}

static void a_locked_rwsem_turns_readers_away_without_counting_them(void)
{
    struct rwsem rwsem;
    unsigned pass;
    assert_ok(rwsem_init(&rwsem));
    move_to_cpu(0);
    g_assert_true(rwsem_try_read_lock(&rwsem, &pass));
    move_to_cpu(1);
    rwsem_read_unlock(&rwsem, pass);

    rwsem_lock(&rwsem);
    g_assert_false(rwsem_try_read_lock(&rwsem, &pass));
    rwsem_unlock(&rwsem);
    rwsem_read_unlock(&rwsem, rwsem_read_lock(&rwsem));
    g_assert_cmpuint(rwsem_read_count(&rwsem), ==, 2);
    rwsem_destroy(&rwsem);
}

static void an_rwlock_is_shared_by_many_or_held_by_one(void)
{
    struct rwlock lock = {0};
    rwlock_read_lock(&lock);
    g_assert_true(rwlock_try_read_lock(&lock));
    g_assert_false(rwlock_try_lock(&lock));
    g_assert_false(rwlock_try_upgrade(&lock));
    rwlock_read_unlock(&lock);

    g_assert_true(rwlock_try_upgrade(&lock));
    g_assert_false(rwlock_try_read_lock(&lock));
    g_assert_false(rwlock_try_lock(&lock));
    rwlock_unlock(&lock);
    g_assert_true(rwlock_try_lock(&lock));
}

static void *lock_and_unlock(void *lock)
{
    rwlock_lock(lock);
    rwlock_unlock(lock);
    return NULL;
}

static void a_sleeping_writer_turns_new_readers_away(void)
{
    struct rwlock lock = {0};
    pthread_t writer;
    rwlock_read_lock(&lock);
    assert_ok(pthread_create(&writer, NULL, lock_and_unlock, &lock));
    while (!(lock.word & RWLOCK_SLEEPERS))
        g_usleep(100);

    g_assert_false(rwlock_try_read_lock(&lock));
    rwlock_read_lock(&lock);
    rwlock_read_unlock(&lock);
    rwlock_read_unlock(&lock);
    assert_ok(pthread_join(writer, NULL));
    g_assert_cmpuint(lock.word, ==, 0);
}

static bool is_not(void *refused, struct multilist_item *item)
{
    return item != refused;
}

static void a_multilist_gives_the_oldest_item_that_is_accepted(void)
{
    struct multilist list;
    struct multilist_item items[4];
    assert_ok(multilist_init(&list));
    move_to_cpu(0);
    for (size_t i = 0; i < G_N_ELEMENTS(items); i++)
        multilist_add(&list, &items[i]);

    move_to_cpu(1);
    multilist_remove(&list, &items[1]);
    g_assert_true(multilist_find(&list, is_not, NULL) == &items[0]);
    g_assert_cmpuint(multilist_length(&list), ==, 3);
    g_assert_true(multilist_take(&list, is_not, &items[0]) == &items[2]);
    g_assert_true(multilist_take(&list, is_not, NULL) == &items[0]);
    g_assert_null(multilist_take(&list, is_not, &items[3]));
    g_assert_cmpuint(multilist_length(&list), ==, 1);
    multilist_destroy(&list);
}

static void an_idle_cpus_items_are_taken_in_their_turn(void)
{
    struct multilist list;
    struct multilist_item items[3];
    assert_ok(multilist_init(&list));
    move_to_cpu(1);
    multilist_add(&list, &items[0]);
    g_usleep(30000);
    move_to_cpu(0);
    multilist_add(&list, &items[1]);
    multilist_add(&list, &items[2]);
    for (size_t i = 0; i < 3; i++)
        g_assert_true(multilist_take(&list, is_not, NULL) == &items[i]);
    multilist_destroy(&list);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("counter", a_charge_takes_back_the_credit_of_other_cpus);
    TEST("counter", an_overdraft_is_bounded_and_repaid_first);
    TEST("counter", a_counter_remembers_its_peak);
    TEST("counter", a_limit_can_fall_to_what_is_used_and_no_further);
    TEST("statistics", statistics_sum_every_cpu_and_never_repeat_a_number);
    TEST("pool", a_pool_counts_its_objects_and_bounds_its_cache);
    TEST("deferred", deferred_holds_objects_up_to_its_bound);
    TEST("rwsem", a_locked_rwsem_turns_readers_away_without_counting_them);
    TEST("lock", an_rwlock_is_shared_by_many_or_held_by_one);
    TEST("lock", a_sleeping_writer_turns_new_readers_away);
    TEST("multilist", a_multilist_gives_the_oldest_item_that_is_accepted);
    TEST("multilist", an_idle_cpus_items_are_taken_in_their_turn);
    return g_test_run();
}
