#include "base/thread.h"

#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <time.h>

#define STACK_BYTES ((size_t)1 << 20)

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
    rc = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);

    if (rc)
        return -rc;
    pthread_setname_np(*thread, name);
    return 0;
}

pid_t thread_spawn_self(const char *const arguments[], const int *streams, int count)
{
    sigset_t all;
    sigfillset(&all);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    bool ok =
        !posix_spawnattr_setsigmask(&attributes, &all) &&
        !posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    for (int i = 0; i < count; i++)
        ok = ok && !posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    pid_t pid;
    ok = ok && !posix_spawn_file_actions_addclosefrom_np(&actions, count) &&
         !posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, (char *const *)arguments,
                      environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return ok ? pid : 0;
}

uint64_t thread_read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NSEC_PER_SEC + (uint64_t)now.tv_nsec;
}
