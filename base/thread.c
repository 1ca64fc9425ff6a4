#include "base/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>

#include "base/rcu.h"

#define STACK_BYTES ((size_t)1 << 20)

struct launch {
    void *(*run)(void *);
    void *argument;
    sem_t begun;
    bool registered;
};

static void *begin(void *argument)
{
    struct launch *const launch = argument;
    void *(*const run)(void *) = launch->run;
    argument = launch->argument;
    const bool registered = launch->registered = rcu_thread_register();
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

uint64_t thread_read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NSEC_PER_SEC + (uint64_t)now.tv_nsec;
}
