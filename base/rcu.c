#include "base/rcu.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REGISTRY_ROOM ((size_t)256 << 10)
#define SETTLING_NS 100000000

char rcu_annotation;
_Thread_local bool rcu_registered;
static _Thread_local unsigned unregistered_depth __attribute__((tls_model("initial-exec")));
static atomic_uint unregistered_readers;

/* liburcu aborts if it cannot map room to register a thread, so this looks for the room first. */
bool rcu_thread_register(void)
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
    if (!unregistered_depth && rcu_thread_register()) {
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
        for (struct timespec left = {.tv_nsec = SETTLING_NS};
             nanosleep(&left, &left) && errno == EINTR;)
            continue;
    }
    pthread_mutex_unlock(&lock);
}

void rcu_grace_period(void)
{
    rcu_assert_may_wait();
    check_membarrier();
    urcu_bp_synchronize_rcu();
    while (atomic_fetch_add(&unregistered_readers, 0))
        usleep(100);
    tsan_acquire(&rcu_annotation);
}
