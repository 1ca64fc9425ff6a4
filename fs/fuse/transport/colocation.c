#include "fs/fuse/transport/colocation.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/text.h"
#include "base/thread.h"

/* Requests in a tick. A slower caller spends little of its time on trips. */
#define ENGAGE_REQUESTS 20
#define STAY_REQUESTS 12

#define CALM_TICKS 3 /* after which a machine no longer counts as crowded */
#define LONE_TICKS 4 /* in a row with one caller, before the daemon leaves its session for good */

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
    return host_field(text_format("/proc/%d/task/%d/stat", thread, thread).text, 37);
}

/* The governor, the caller and its worker may all be running. */
static bool machine_is_crowded(void)
{
    return host_field("/proc/loadavg", 3) > MAX(sysconf(_SC_NPROCESSORS_ONLN), 2) + 1;
}

static bool pin(pthread_t thread, int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)cpu, &one);
    return !pthread_setaffinity_np(thread, sizeof one, &one);
}

void colocation_lend_cpu(struct colocation *colocation)
{
    if (pin(colocation->threads[FOLLOWER_IDLE], sched_getcpu()))
        (void)atomic_exchange(&colocation->lent, true);
}

void colocation_return_cpu(struct colocation *colocation)
{
    cpu_set_t allowed;
    if (atomic_exchange(&colocation->lent, false) &&
        !sched_getaffinity(getpid(), sizeof allowed, &allowed))
        (void)pthread_setaffinity_np(colocation->threads[FOLLOWER_IDLE], sizeof allowed, &allowed);
}

static bool follow(struct colocation *colocation, enum follower follower, pid_t caller)
{
    /* A caller that has just ended is likely to have a successor. */
    const long cpu = cpu_of(caller);
    if (cpu < 0 || (colocation->follower && cpu == colocation->cpu))
        return colocation->follower;
    if (cpu >= CPU_SETSIZE || !CPU_ISSET((size_t)cpu, &colocation->allowed))
        return false;

    colocation->cpu = (int)cpu;
    return pin(colocation->threads[follower], colocation->cpu);
}

/* Callers that start together look like one at first, and they are faster in a shared session. */
static bool is_safe(struct colocation *colocation)
{
    struct autogroup *const autogroup = colocation->autogroup;
    return !autogroup || ((colocation->lone_ticks >= LONE_TICKS || getsid(0) == getpid()) &&
                          autogroup_isolate(autogroup));
}

static enum follower choose(struct colocation *colocation, const struct tick *tick, uint64_t now)
{
    if (machine_is_crowded())
        return FOLLOWER_NORMAL;
    const bool worthwhile = colocation->has_idle_worker && tick->requests >= ENGAGE_REQUESTS &&
                            now >= colocation->respite_until;
    return worthwhile && is_safe(colocation) ? FOLLOWER_IDLE : FOLLOWER_NONE;
}

static void engage(struct colocation *colocation, const struct tick *tick, uint64_t now)
{
    const enum follower follower = choose(colocation, tick, now);
    if (!follower || sched_getaffinity(0, sizeof colocation->allowed, &colocation->allowed) ||
        !follow(colocation, follower, tick->caller))
        return;
    colocation->follower = follower;
    colocation->since = now;
    colocation->calm_ticks = 0;
    if (follower == FOLLOWER_IDLE &&
        pthread_setschedparam(colocation->threads[follower], SCHED_IDLE, &(struct sched_param){0}))
        colocation_end(colocation);
}

void colocation_end(struct colocation *colocation)
{
    if (!colocation->follower)
        return;
    const pthread_t thread = colocation->threads[colocation->follower];
    if (colocation->follower == FOLLOWER_IDLE)
        (void)pthread_setschedparam(thread, SCHED_OTHER, &(struct sched_param){0});
    (void)pthread_setaffinity_np(thread, sizeof colocation->allowed, &colocation->allowed);
    colocation->follower = FOLLOWER_NONE;
}

static bool is_awaited(const struct colocation *colocation, const struct tick *tick)
{
    return tick->stalled || poll(&(struct pollfd){colocation->connection, POLLIN, 0}, 1, 0) > 0;
}

static bool idle_worker_stays(struct colocation *colocation, const struct tick *tick, uint64_t now)
{
    const bool slow = tick->requests < STAY_REQUESTS;
    if (tick->caller && !slow && follow(colocation, FOLLOWER_IDLE, tick->caller))
        return true;

    /*
     * Back off after a short colocation, since it probably delayed a request. Do not back off if
     * the caller simply finished.
     */
    if (now - colocation->since >= SHORT_STAY_NS)
        colocation->respite = 0;
    else if (!slow || is_awaited(colocation, tick))
        colocation->respite = MIN(2 * colocation->respite + RESPITE_MIN_NS, RESPITE_MAX_NS);
    colocation->respite_until = now + colocation->respite;
    return false;
}

static bool normal_worker_stays(struct colocation *colocation, const struct tick *tick)
{
    /* Another task may have had the CPU for the whole tick. */
    if (!tick->requests)
        return true;
    colocation->calm_ticks = machine_is_crowded() ? 0 : colocation->calm_ticks + 1;
    return tick->caller && colocation->calm_ticks < CALM_TICKS &&
           follow(colocation, FOLLOWER_NORMAL, tick->caller);
}

enum follower colocation_review(struct colocation *colocation, const struct tick *tick)
{
    const uint64_t now = thread_clock();
    colocation->lone_ticks = tick->caller ? colocation->lone_ticks + 1 : 0;
    if (!colocation->follower) {
        if (tick->caller)
            engage(colocation, tick, now);
    } else if (colocation->follower == FOLLOWER_IDLE ? !idle_worker_stays(colocation, tick, now)
                                                     : !normal_worker_stays(colocation, tick)) {
        colocation_end(colocation);
    }
    return colocation->follower;
}
