/* Counters, pools, the rwsem and the multilist. An operation takes something and gives it back. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/counter.h"
#include "base/multilist.h"
#include "base/pool.h"
#include "base/rwsem.h"
#include "tests/bench/bench.h"

#define LIMIT (UINT64_C(1) << 30)
#define AMOUNT 4096
#define OBJECT_BYTES 200

/* Like the product's, it never passes its limit. */
static void charge_shared(void *context, struct worker *worker)
{
    (void)worker;
    _Atomic uint64_t *const used = context;
    uint64_t before = atomic_load_explicit(used, memory_order_relaxed);
    do
        bench_check(before + AMOUNT > LIMIT ? -ENOSPC : 0, "charge");
    while (!atomic_compare_exchange_weak(used, &before, before + AMOUNT));
    atomic_fetch_sub(used, AMOUNT);
}

static void charge_per_cpu(void *context, struct worker *worker)
{
    (void)worker;
    bench_check(counter_charge(context, AMOUNT, 0) ? 0 : -ENOSPC, "charge");
    counter_release(context, AMOUNT);
}

static void bench_counter(const struct settings *settings)
{
    static alignas(CPU_LINE) _Atomic uint64_t used;
    struct counter counter;
    bench_check(counter_init(&counter, LIMIT, 64 * AMOUNT), "counter");
    bench_measure(settings, "counter", "shared atomic", charge_shared, &used);
    bench_measure(settings, "counter", "per-CPU", charge_per_cpu, &counter);
    counter_destroy(&counter);
}

struct one_pool {
    alignas(CPU_LINE) pthread_mutex_t lock;
    void **spares; /* each holds the address of the next */
};

static void use_one_pool(void *context, struct worker *worker)
{
    (void)worker;
    struct one_pool *const pool = context;
    pthread_mutex_lock(&pool->lock);
    void **object = pool->spares;
    if (object)
        pool->spares = *object;
    pthread_mutex_unlock(&pool->lock);
    if (!object && !(object = malloc(OBJECT_BYTES)))
        abort();

    pthread_mutex_lock(&pool->lock);
    *object = pool->spares;
    pool->spares = object;
    pthread_mutex_unlock(&pool->lock);
}

static void use_per_cpu_pools(void *context, struct worker *worker)
{
    (void)worker;
    pool_free(context, pool_alloc(context, OBJECT_BYTES), OBJECT_BYTES);
}

static void bench_pool(const struct settings *settings)
{
    struct one_pool one = {PTHREAD_MUTEX_INITIALIZER, NULL};
    struct pool pool;
    bench_check(pool_init(&pool), "pool");
    bench_measure(settings, "pool", "one pool", use_one_pool, &one);
    bench_measure(settings, "pool", "per-CPU", use_per_cpu_pools, &pool);
    pool_destroy(&pool);
    for (void **spare; (spare = one.spares); free(spare))
        one.spares = *spare;
}

static void pass_rwlock(void *context, struct worker *worker)
{
    (void)worker;
    pthread_rwlock_rdlock(context);
    pthread_rwlock_unlock(context);
}

static void pass_rwsem(void *context, struct worker *worker)
{
    (void)worker;
    rwsem_read_unlock(context, rwsem_read_lock(context));
}

static void bench_gate(const struct settings *settings)
{
    static alignas(CPU_LINE) pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
    struct rwsem rwsem;
    bench_check(rwsem_init(&rwsem), "rwsem");
    bench_measure(settings, "rwsem", "rwlock", pass_rwlock, &rwlock);
    bench_measure(settings, "rwsem", "per-CPU", pass_rwsem, &rwsem);
    rwsem_destroy(&rwsem);
}

struct one_list {
    alignas(CPU_LINE) pthread_mutex_t lock;
    struct cds_list_head items;
    uint64_t length;
};

static void use_one_list(void *context, struct worker *worker)
{
    (void)worker;
    struct one_list *const list = context;
    static _Thread_local struct cds_list_head item;
    pthread_mutex_lock(&list->lock);
    cds_list_add_tail(&item, &list->items);
    list->length++;
    pthread_mutex_unlock(&list->lock);

    pthread_mutex_lock(&list->lock);
    cds_list_del(&item);
    list->length--;
    pthread_mutex_unlock(&list->lock);
}

static void use_multilist(void *context, struct worker *worker)
{
    (void)worker;
    static _Thread_local struct multilist_item item;
    multilist_add(context, &item);
    multilist_remove(context, &item);
}

static void bench_multilist(const struct settings *settings)
{
    struct one_list one = {PTHREAD_MUTEX_INITIALIZER, CDS_LIST_HEAD_INIT(one.items), 0};
    struct multilist list;
    bench_check(multilist_init(&list), "multilist");
    bench_measure(settings, "multilist", "one list", use_one_list, &one);
    bench_measure(settings, "multilist", "multilist", use_multilist, &list);
    multilist_destroy(&list);
}

void bench_percpu(const struct settings *settings)
{
    bench_counter(settings);
    bench_pool(settings);
    bench_gate(settings);
    bench_multilist(settings);
}
