#include "fs/control/flush.h"

#include <sys/param.h>
#include <unistd.h>

#include "fs/fuse/drain.h"

/* Fewer pages than this cannot have congested the connection, which takes 48 requests. */
#define UNCONGESTED_PAGES 32
/* The kernel lets a FUSE mount have about a 500th of the memory dirty. */
#define DIRTY_SHARE 128
#define ROUNDS_MAX 1024

/*
 * From Linux 7.0, syncfs(2) passes over the files that it meets while the connection is congested.
 * So a round that brought many pages is followed by another. Each round finishes at least one file,
 * and once more has come than can have been dirty, the rest was stored after the command began.
 */
int flush_mappings(struct call *call)
{
    struct session *const session = call->session;
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t most = (uint64_t)sysconf(_SC_PHYS_PAGES) * page / DIRTY_SHARE;
    const uint64_t first = session->mapped_ended;
    struct fs_usage usage;
    fs_usage(session->fs, &usage);

    for (uint64_t rounds = MIN(usage.inodes, ROUNDS_MAX); rounds; rounds--) {
        const uint64_t before = session->mapped_ended;
        int rc = mailbox_send(&call->mailbox, PACKET_FLUSH, NULL, NULL, 0);
        if (rc || (rc = call_await_done(call, MAILBOX_FOREVER)))
            return rc;
        drain_wait(session);
        const uint64_t after = session->mapped_ended;
        if (after - before < UNCONGESTED_PAGES * page || after - first > most)
            break;
    }
    return 0;
}
