#include <sys/resource.h>
#include <unistd.h>

#include "base/host/host.h"
#include "fs/control/commands/commands.h"

void control_measure(struct session *session, struct control_stats *out)
{
    *out = (struct control_stats){.threads = session->threads, .pid = (uint64_t)getpid()};
    fs_usage(session->fs, &out->usage);
    struct rusage usage;
    (void)host_number("/proc/self/status", "VmRSS:", 10, &out->memory);
    if (!host_number("/proc/self/status", "VmHWM:", 10, &out->peak_memory) &&
        !getrusage(RUSAGE_SELF, &usage))
        out->peak_memory = (uint64_t)usage.ru_maxrss;
    out->memory *= 1024;
    out->peak_memory *= 1024;
    for (unsigned slot = 0; slot < session->count_slots; slot++) {
        for (unsigned type = 0; type < SESSION_REQUEST_TYPES; type++) {
            out->requests[type].count += session->counts[slot].types[type].count;
            out->requests[type].nanoseconds += session->counts[slot].types[type].nanoseconds;
        }
    }
}

int control_do_stats(struct call *call)
{
    struct control_stats stats;
    control_measure(call->session, &stats);
    stats.snapshot_space = snapshot_space(call->session->fs);
    return array_append(&call->result, &stats, sizeof stats);
}
