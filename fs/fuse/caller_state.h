/*
 * What /proc tells of a thread that waits for a READ. The request itself says none of this.
 * A thread's number must come from session_caller(), and never straight from the request.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * The descriptor that the thread is blocked reading, or -1. Seeing that takes the right to trace
 * the thread.
 */
int caller_state_descriptor(pid_t thread);

/*
 * Whether the thread is known not to be writing to that file: it is seen reading or seeking, or its
 * process has the file open for reading alone. device is 0 if unknown.
 */
bool caller_state_only_reads(pid_t thread, dev_t device, uint64_t ino);

struct file_span {
    dev_t device; /* 0 if unknown */
    uint64_t ino, start, end;
};

/*
 * Returns 1 if the thread's process has some of the span mapped for writing, and the thread is not
 * just reading that file by a system call; 0 if not; or an error if /proc does not show the thread.
 * This waits for the lock of the process's mappings, whose holder may be waiting for the daemon.
 */
int caller_state_may_store(pid_t thread, const struct file_span *span);
