#include "fs/fuse/transport/colocation.h"

#include <poll.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/thread.h"

/* Requests in a tick. A slower caller spends little of its time on trips. */
#define ENGAGE_REQUESTS 20
#define STAY_REQUESTS 12

#define SHORT_STAY_NS 40000000
#define RESPITE_MIN_NS UINT64_C(4000000)
#define RESPITE_MAX_NS UINT64_C(1000000000)

bool colocation_is_reversible(void)
{
    /* Lowering the nice value takes the same right, and a refusal leaves nothing to undo. */
    const int nice = getpriority(PRIO_PROCESS, 0);
    return nice > PRIO_MIN && !setpriority(PRIO_PROCESS, 0, nice - 1) &&
           !setpriority(PRIO_PROCESS, 0, nice);
}

static long cpu_of(pid_t thread)
{
    /* Under task/, or the kernel would add up the times of all its process's threads. */
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/stat", thread, thread);
    return host_field(path, 37);
}

/* The governor, the caller and its worker may all be running. */
static bool machine_is_crowded(void)
{
    return host_field("/proc/loadavg", 3) > MAX(sysconf(_SC_NPROCESSORS_ONLN), 2) + 1;
}

static bool follow(struct colocation *colocation, pid_t caller)
{
    /* A caller that has just ended is likely to have a successor. */
    const long cpu = cpu_of(caller);
    if (cpu < 0 || (colocation->engaged && cpu == colocation->cpu))
        return colocation->engaged;
    if (cpu >= CPU_SETSIZE || !CPU_ISSET((size_t)cpu, &colocation->allowed))
        return false;

    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)cpu, &one);
    colocation->cpu = (int)cpu;
    return !pthread_setaffinity_np(colocation->thread, sizeof one, &one);
}

static bool engage(struct colocation *colocation, pid_t caller)
{
    return !machine_is_crowded() &&
           !sched_getaffinity(0, sizeof colocation->allowed, &colocation->allowed) &&
           follow(colocation, caller) &&
           !pthread_setschedparam(colocation->thread, SCHED_IDLE, &(struct sched_param){0});
}

void colocation_end(struct colocation *colocation)
{
    if (!colocation->engaged)
        return;
    (void)pthread_setschedparam(colocation->thread, SCHED_OTHER, &(struct sched_param){0});
    (void)pthread_setaffinity_np(colocation->thread, sizeof colocation->allowed,
                                 &colocation->allowed);
    colocation->engaged = false;
}

static bool is_awaited(const struct colocation *colocation, const struct tick *tick)
{
    return tick->stalled || poll(&(struct pollfd){colocation->connection, POLLIN, 0}, 1, 0) > 0;
}

bool colocation_review(struct colocation *colocation, const struct tick *tick)
{
    const uint64_t now = thread_clock();
    if (!colocation->engaged) {
        colocation->since = now;
        colocation->engaged = tick->caller && tick->requests >= ENGAGE_REQUESTS &&
                              now >= colocation->respite_until && engage(colocation, tick->caller);
        return colocation->engaged;
    }

    const bool slow = tick->requests < STAY_REQUESTS;
    if (tick->caller && !slow && follow(colocation, tick->caller))
        return true;

    /* Each short stay has cost somebody a wait, unless it ended because the caller had done. */
    if (now - colocation->since >= SHORT_STAY_NS)
        colocation->respite = 0;
    else if (!slow || is_awaited(colocation, tick))
        colocation->respite = MIN(2 * colocation->respite + RESPITE_MIN_NS, RESPITE_MAX_NS);
    colocation->respite_until = now + colocation->respite;
    colocation_end(colocation);
    return false;
}
