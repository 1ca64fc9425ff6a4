#include "fs/fuse/transport/autogroup.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdalign.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host/cgroup.h"
#include "base/host/host.h"
#include "base/thread.h"
#include "base/tsan.h"

#define FOREIGN_TICKS 25
#define STAT_TERMINAL 5 /* the field of /proc/self/stat, counted from the name */
#define NICE "6"        /* a quarter of the usual weight */

static int lead_group(void *unused)
{
    (void)unused;
    return setpgid(0, 0);
}

/* setsid() refuses a group's leader, so this steps into the group of a child that has ended. */
static bool lead_session(void)
{
    alignas(16) char stack[32768];
    const pid_t child =
        clone_sharing_memory(lead_group, stack + sizeof stack, CLONE_VM | CLONE_VFORK, NULL);
    if (child < 0)
        return false;
    const bool led = !setpgid(0, child) && setsid() > 0;
    if (!led)
        (void)setpgid(0, 0);
    (void)waitpid(child, NULL, (int)__WCLONE);
    return led;
}

/* A terminal's signals, and those for somebody else's group, must go on reaching the process. */
static bool may_leave_session(void)
{
    return getpgrp() == getpid() && host_field("/proc/self/stat", STAT_TERMINAL) == 0;
}

bool autogroup_may_isolate(void)
{
    return host_field("/proc/sys/kernel/sched_autogroup_enabled", 0) == 1 && cgroup_is_cpu_root() &&
           (getsid(0) == getpid() || may_leave_session());
}

bool autogroup_isolate(struct autogroup *autogroup)
{
    /* An administrator may move the daemon into a cgroup at any time. */
    const uint64_t now = thread_clock();
    if (now >= autogroup->isolated_until) {
        autogroup->isolated = autogroup_may_isolate() && (getsid(0) == getpid() || lead_session());
        autogroup->isolated_until = now + NSEC_PER_SEC;
    }
    return autogroup->isolated;
}

/* Returns false if it is worth trying again. */
static bool step_aside(void)
{
    const bool leader = getsid(0) == getpid();
    const bool may = leader || may_leave_session();
    AUTO(fd_close) const int group = may ? open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC) : -1;
    if (group < 0)
        return true;
    /* The kernel takes ten such writes a second, from everybody. */
    return (leader || lead_session()) &&
           (write(group, NICE, sizeof NICE - 1) > 0 || errno != EAGAIN);
}

void autogroup_review(struct autogroup *autogroup, pid_t caller)
{
    const pid_t theirs = autogroup->settled ? -1 : getsid(caller);
    if (theirs < 0)
        return;
    autogroup->foreign = theirs == getsid(0) ? 0 : autogroup->foreign + 1;
    if (autogroup->foreign == FOREIGN_TICKS) {
        autogroup->foreign = 0;
        autogroup->settled = step_aside();
    }
}
