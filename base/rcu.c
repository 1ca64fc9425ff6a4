#include "base/rcu.h"

#include <pthread.h>
#include <stdlib.h>

char rcu_annotation;
_Thread_local bool rcu_registered;
static pthread_key_t exit_key;

static void unregister_self(void *unused)
{
    (void)unused;
    urcu_memb_unregister_thread();
    rcu_registered = false;
}

/* Made this early, the key is among a process's first 32, whose values need no allocation. */
__attribute__((constructor)) static void make_exit_key(void)
{
    if (pthread_key_create(&exit_key, unregister_self))
        abort();
}

/* A thread that exited while registered would leave liburcu a pointer into its freed storage. */
void rcu_register_self(void)
{
    if (pthread_setspecific(exit_key, &exit_key))
        abort();
    urcu_memb_register_thread();
    rcu_registered = true;
}

void rcu_grace_period(void)
{
    rcu_assert_may_wait();
    urcu_memb_synchronize_rcu();
    tsan_acquire(&rcu_annotation);
}
