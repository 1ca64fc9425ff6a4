/*
 * For LD_PRELOAD: a worker that has moved a thread to another CPU creates the file PIN_FLAG, and
 * does not go on until that is removed.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int pthread_setaffinity_np(pthread_t th, size_t cpusetsize, const cpu_set_t *cpuset)
{
    int (*real)(pthread_t, size_t, const cpu_set_t *);
    *(void **)&real = dlsym(RTLD_NEXT, "pthread_setaffinity_np");
    const int rc = real(th, cpusetsize, cpuset);

    const char *const flag = getenv("PIN_FLAG");
    char name[16];
    if (flag && CPU_COUNT(cpuset) == 1 && !pthread_getname_np(pthread_self(), name, sizeof name) &&
        !strcmp(name, "rcufs-worker")) {
        close(creat(flag, 0644));
        while (!access(flag, F_OK))
            usleep(1000);
    }
    return rc;
}
