#include "dcache/percpu/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>

#include "dcache/percpu/rcu.h"

#define STACK_BYTES ((size_t)1 << 20)
#define SECOND UINT64_C(1000000000)

struct launch {
    void *(*run)(void *);
    void *argument;
    sem_t registered;
};

/* liburcu aborts if it cannot register a thread, so that is done now and not under load. */
static void *begin(void *argument)
{
    struct launch *const launch = argument;
    void *(*const run)(void *) = launch->run;
    argument = launch->argument;
    urcu_bp_register_thread();
    sem_post(&launch->registered);
    return run(argument);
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
    sem_init(&launch.registered, 0, 0);
    rc = pthread_create(thread, &attributes, begin, &launch);
    while (!rc && sem_wait(&launch.registered))
        continue;
    sem_destroy(&launch.registered);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);

    if (!rc)
        pthread_setname_np(*thread, name);
    return -rc;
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
