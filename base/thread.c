#include "base/thread.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/rcu.h"

#define STACK_BYTES ((size_t)1 << 20)
#define REGISTRY_ROOM ((size_t)256 << 10)
#define SECOND UINT64_C(1000000000)
#define SETTLING (SECOND / 10)

_Thread_local bool rcu_registered;
static _Thread_local unsigned unregistered_depth __attribute__((tls_model("initial-exec")));
static atomic_uint unregistered_readers;

struct launch {
    void *(*run)(void *);
    void *argument;
    sem_t begun;
    bool registered;
};

/* liburcu aborts if it cannot map room to register a thread, so this looks for the room first. */
static bool register_with_rcu(void)
{
    void *const room =
        mmap(NULL, REGISTRY_ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return false;
    munmap(room, REGISTRY_ROOM);
    urcu_bp_register_thread();
    return rcu_registered = true;
}

void rcu_unregistered_begin(void)
{
    if (!unregistered_depth && register_with_rcu()) {
        urcu_bp_read_lock();
    } else if (!unregistered_depth++) {
        /* Pairs with the change of the same counter in rcu_grace_period(). */
        atomic_fetch_add(&unregistered_readers, 1);
    }
}

void rcu_unregistered_end(void)
{
    if (!--unregistered_depth)
        atomic_fetch_sub(&unregistered_readers, 1);
}

/*
 * liburcu chooses membarrier(2) once, and aborts if a seccomp filter denies it later. Clearing the
 * flag that its inline readers test makes them use fences, as if the call had never existed. A
 * reader that has just skipped its fence gets time for its store to reach the other CPUs.
 */
static void check_membarrier(void)
{
    extern int urcu_bp_has_sys_membarrier __attribute__((weak));
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int *const in_use = &urcu_bp_has_sys_membarrier;

    pthread_mutex_lock(&lock);
    if (in_use && *in_use && syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)) {
        __atomic_store_n(in_use, 0, __ATOMIC_SEQ_CST);
        for (const uint64_t end = thread_clock() + SETTLING; thread_clock() < end;)
            usleep(1000);
    }
    pthread_mutex_unlock(&lock);
}

void rcu_grace_period(void)
{
    check_membarrier();
    urcu_bp_synchronize_rcu();
    while (atomic_fetch_add(&unregistered_readers, 0))
        usleep(100);
    RCU_ANNOTATE(acquire);
}

static void *begin(void *argument)
{
    struct launch *const launch = argument;
    void *(*const run)(void *) = launch->run;
    argument = launch->argument;
    const bool registered = launch->registered = register_with_rcu();
    sem_post(&launch->begun);
    return registered ? run(argument) : NULL;
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    int rc = pthread_attr_init(&attributes);
    if (rc)
        return -rc;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct launch launch = {.run = run, .argument = argument};
    sem_init(&launch.begun, 0, 0);
    rc = pthread_create(thread, &attributes, begin, &launch);
    while (!rc && sem_wait(&launch.begun))
        continue;
    sem_destroy(&launch.begun);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);

    if (rc)
        return -rc;
    if (!launch.registered) {
        pthread_join(*thread, NULL);
        return -ENOMEM;
    }
    pthread_setname_np(*thread, name);
    return 0;
}

uint64_t thread_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline)
{
    if (deadline == THREAD_FOREVER) {
        pthread_cond_wait(condition, lock);
        return;
    }
    const struct timespec until = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
