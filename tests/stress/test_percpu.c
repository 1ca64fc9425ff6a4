/* The locks and per-CPU parts, with more threads than they have slots to go round. */
#include "base/rcu.h"
#include "tests/unit/rig.h"

#define THREADS 6

/* Plain variables, so that a lock that fails to order them is also a data race. */
struct guarded {
    struct rwlock lock;
    struct rwsem rwsem;
    uint64_t left, right;
    uint64_t own[THREADS];
};

static void use_lock(void *context, unsigned number, GRand *rand)
{
    struct guarded *const guarded = context;
    for (unsigned i = 0; i < 20000; i++) {
        bool exclusive = !rig_below(rand, 3);
        if (exclusive) {
            rwlock_lock(&guarded->lock);
        } else {
            rwlock_read_lock(&guarded->lock);
            exclusive = !rig_below(rand, 4) && rwlock_try_upgrade(&guarded->lock);
        }
        g_assert_cmpuint(guarded->left, ==, guarded->right);
        if (exclusive)
            guarded->left++;
        if (!rig_below(rand, 4096))
            g_usleep(100); /* long enough for the others to fall asleep */
        if (exclusive) {
            guarded->right++;
            guarded->own[number]++;
            rwlock_unlock(&guarded->lock);
        } else {
            rwlock_read_unlock(&guarded->lock);
        }
    }
}

static uint64_t sum_of_own(const struct guarded *guarded)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < THREADS; i++)
        sum += guarded->own[i];
    return sum;
}

static void an_rwlock_excludes_and_wakes_every_sleeper(void)
{
    struct guarded guarded = {0};
    rig_threads(THREADS, use_lock, &guarded);
    g_assert_cmpuint(guarded.left, ==, sum_of_own(&guarded));
    g_assert_cmpuint(guarded.lock.word, ==, 0);
}

static void use_gate(void *context, unsigned number, GRand *rand)
{
    struct guarded *const guarded = context;
    for (unsigned i = 0; i < 20000; i++) {
        if (rig_below(rand, 1024)) {
            const unsigned pass = rwsem_read_lock(&guarded->rwsem);
            guarded->own[number]++;
            if (!rig_below(rand, 1024))
                g_usleep(100);
            g_assert_cmpuint(guarded->left, ==, guarded->right);
            rwsem_read_unlock(&guarded->rwsem, pass);
        } else {
            rwsem_lock(&guarded->rwsem);
            guarded->left++;
            g_usleep(50);
            g_assert_cmpuint(rwsem_read_count(&guarded->rwsem), ==, sum_of_own(guarded));
            guarded->right++;
            rwsem_unlock(&guarded->rwsem);
        }
    }
}

static void nobody_is_inside_a_closed_gate(void)
{
    struct guarded guarded = {0};
    assert_ok(rwsem_init(&guarded.rwsem));
    rig_threads(THREADS, use_gate, &guarded);
    g_assert_cmpuint(guarded.left, >, 0);
    rwsem_destroy(&guarded.rwsem);
}

#define SHARE 100

/* Each thread keeps within its share of the limit, so no refusal could be true. */
static void use_counter(void *context, unsigned number, GRand *rand)
{
    (void)number;
    uint64_t held = 0;
    for (unsigned i = 0; i < 50000; i++) {
        const uint64_t wanted = g_rand_boolean(rand) ? SHARE : rig_below(rand, SHARE);
        if (wanted > held)
            g_assert_true(counter_charge(context, wanted - held, 0));
        else
            counter_release(context, held - wanted);
        held = wanted;
    }
    g_assert_true(counter_charge(context, SHARE - held, 0));
}

static void a_counter_never_refuses_what_fits(void)
{
    struct counter counter;
    assert_ok(counter_init(&counter, THREADS * SHARE, 16));
    rig_threads(THREADS, use_counter, &counter);
    g_assert_cmpuint(counter_read(&counter).used, ==, THREADS * SHARE);
    g_assert_false(counter_charge(&counter, 1, 0));
    counter_destroy(&counter);
}

struct version {
    struct retired retired;
    uint64_t number, inverse;
    char ballast[400];
};

struct published {
    struct pool pool;
    struct deferred deferred;
    _Atomic(struct version *) current;
};

static void use_deferred(void *context, unsigned number, GRand *rand)
{
    (void)number;
    struct published *const published = context;
    for (unsigned i = 0; i < 10000; i++) {
        struct version *const fresh = pool_alloc(&published->pool, sizeof *fresh);
        fresh->number = g_rand_int(rand);
        fresh->inverse = ~fresh->number;
        struct version *const old = atomic_exchange(&published->current, fresh);
        if (old)
            deferred_free(&published->deferred, &old->retired, sizeof *old);
        deferred_poll(&published->deferred);

        rcu_section_begin();
        const struct version *const seen = published->current;
        const uint64_t before = seen->number;
        if (!rig_below(rand, 2048))
            g_usleep(2000);
        g_assert_cmpuint(seen->inverse, ==, ~before);
        rcu_section_end();
    }
}

static void nothing_is_reused_under_a_reader(void)
{
    struct published published = {0};
    assert_ok(pool_init(&published.pool));
    assert_ok(deferred_init(&published.deferred, &published.pool));
    rig_threads(THREADS, use_deferred, &published);
    deferred_drain(&published.deferred);
    g_assert_cmpuint(pool_live(&published.pool), ==, 1);
    pool_free(&published.pool, published.current, sizeof(struct version));
    deferred_destroy(&published.deferred);
    pool_destroy(&published.pool);
}

#define ITEMS 16
#define TAKES 20000

struct counted_item {
    struct multilist_item item;
    unsigned takes;
};

static bool any_item(void *context, struct multilist_item *item)
{
    (void)context;
    (void)item;
    return true;
}

static void use_multilist(void *context, unsigned number, GRand *rand)
{
    (void)number;
    (void)rand;
    for (unsigned taken = 0; taken < TAKES;) {
        struct multilist_item *const item = multilist_take(context, any_item, NULL);
        if (item) {
            taken++;
            ((struct counted_item *)item)->takes++;
            multilist_add(context, item);
        }
    }
}

static void a_multilist_gives_an_item_to_one_taker(void)
{
    struct multilist list;
    struct counted_item items[ITEMS] = {0};
    assert_ok(multilist_init(&list));
    for (unsigned i = 0; i < ITEMS; i++)
        multilist_add(&list, &items[i].item);
    rig_threads(THREADS, use_multilist, &list);

    unsigned takes = 0;
    for (unsigned i = 0; i < ITEMS; i++)
        takes += items[i].takes;
    g_assert_cmpuint(takes, ==, THREADS * TAKES);
    g_assert_cmpuint(multilist_length(&list), ==, ITEMS);
    multilist_destroy(&list);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    TEST("percpu", an_rwlock_excludes_and_wakes_every_sleeper);
    TEST("percpu", nobody_is_inside_a_closed_gate);
    TEST("percpu", a_counter_never_refuses_what_fits);
    TEST("percpu", nothing_is_reused_under_a_reader);
    TEST("percpu", a_multilist_gives_an_item_to_one_taker);
    return g_test_run();
}
