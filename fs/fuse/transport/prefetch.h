/*
 * Reading around the pages that a random reader misses, so that its next reads need no request.
 *
 * Pages are not pushed: FUSE_NOTIFY_STORE overwrites a page that a writer has filled and not yet
 * sent, and the daemon cannot know of one. Instead a helper process calls readahead(2).
 * The kernel then asks for the missing pages under its own locks, as for any reader, and the helper
 * holds no /dev/fuse descriptor that could outlive the daemon.
 *
 * The helper borrows the reader's own open file by pidfd_getfd(2). A second open would break leases
 * and wake watchers, so where the helper may not trace the reader, nothing is prefetched.
 *
 * An open file keeps the mount busy. So the READ that led to an order is held back until the helper
 * has closed the file again. Only if the reader is killed meanwhile, or the helper is held up, can
 * the helper be the last to let go, a moment later.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A program that serves with config.prefetch runs prefetch_helper_main() if this is its argv[0]. */
#define PREFETCH_HELPER_NAME "rcufs-prefetch"

struct prefetch;
struct request;
struct session;
struct wait_queue;

/* To the helper, on its standard input. It answers with a bool: whether it read the range. */
struct prefetch_order {
    uint64_t device, ino, offset, length;
    uint64_t thread; /* that is reading the file */
};

/* Unless *out stays NULL, as it does without config.prefetch, it needs prefetch_stop(). */
int prefetch_start(struct session *session, struct wait_queue *waiting, struct prefetch **out);

/*
 * Context: the workers still run. Ends the helpers, and holds back no more requests. The caller
 * passes prefetch to free() once the workers have ended.
 */
void prefetch_stop(struct prefetch *prefetch);

/* Counts a new READ. Returns true if it has taken the request over, and will have it answered. */
bool prefetch_take(struct prefetch *prefetch, struct request *request);

int prefetch_helper_main(void);
