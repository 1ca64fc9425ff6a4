#include <sys/resource.h>
#include <unistd.h>

#include "base/host/host.h"
#include "fs/control/commands/commands.h"

#define NOTICEABLE_WRITES 1000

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
    uint64_t requests = 0;
    uint64_t small_writes = 0;
    for (unsigned slot = 0; slot < session->count_slots; slot++) {
        small_writes += session->counts[slot].small_writes;
        for (unsigned type = 0; type < SESSION_REQUEST_TYPES; type++) {
            requests += session->counts[slot].types[type].count;
            out->requests[type].count += session->counts[slot].types[type].count;
            out->requests[type].nanoseconds += session->counts[slot].types[type].nanoseconds;
        }
    }
    out->writeback_would_help = small_writes >= NOTICEABLE_WRITES && small_writes > requests / 2 &&
                                !session->config.writeback && !session->crash && !out->usage.mem &&
                                !fs_hides_xattrs(session->fs);
}

int control_do_stats(struct call *call)
{
    struct control_stats stats;
    control_measure(call->session, &stats);
    stats.snapshot_space = snapshot_space(call->session->fs);
    return call_write(call, &stats, sizeof stats);
}
