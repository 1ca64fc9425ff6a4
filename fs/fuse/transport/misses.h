/*
 * Deciding from a file's small READs, which are the page cache's misses, where prefetching pays.
 *
 * A window costs about as much as 50 small reads and can save 500, but hits cannot be seen. So the
 * file must have been missed for a while, and the window must be one that the reader keeps coming
 * back to, or has stayed in for as long as reading all of it would have taken.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define MISSES_WINDOW_BYTES (UINT64_C(2) << 20)
#define MISSES_FILES 64
#define MISSES_WINDOWS 1024

/* Starts zeroed. Takes no lock: a race or a collision only makes a guess worse. */
struct misses {
    /* A hash of the period, and for a window its key, above a score. Files may share a row. */
    _Atomic uint64_t files[MISSES_FILES], windows[MISSES_WINDOWS];
    _Atomic uint64_t last_windows[MISSES_FILES];
};

/* Returns true if the window is worth reading, and then forgets it. now is in nanoseconds. */
bool misses_note(struct misses *misses, uint64_t file, uint64_t window, uint64_t now);
