#include "fs/fuse/transport/misses.h"

#include <sys/param.h>

#define FILE_DUE 256
#define FILE_PERIOD_SHIFT 30 /* about a second */
#define WINDOW_DUE 64
#define WINDOW_PERIOD_SHIFT 28
#define RETURN_SCORE 16 /* a miss that follows one in the same window scores 1 */
#define SCORE_MAX UINT64_C(0xffff)

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return (hash + word) * UINT64_C(0x9e3779b97f4a7c15);
}

/* Returns the new score, which starts again when the tag changes. */
static uint64_t add_score(_Atomic uint64_t *slot, uint64_t tag, uint64_t points)
{
    const uint64_t before = atomic_load_explicit(slot, memory_order_relaxed);
    const uint64_t kept = (before ^ tag) > SCORE_MAX ? 0 : before & SCORE_MAX;
    const uint64_t score = MIN(kept + points, SCORE_MAX);
    atomic_store_explicit(slot, (tag & ~SCORE_MAX) | score, memory_order_relaxed);
    return score;
}

bool misses_note(struct misses *misses, uint64_t file, uint64_t window, uint64_t now)
{
    const uint64_t file_hash = mix(0, file);
    const uint64_t row = file_hash / (UINT64_MAX / MISSES_FILES + 1);
    const bool returned = atomic_exchange_explicit(&misses->last_windows[row], window,
                                                   memory_order_relaxed) != window;
    if (add_score(&misses->files[row], mix(0, now >> FILE_PERIOD_SHIFT), 1) < FILE_DUE)
        return false;

    const uint64_t hash = mix(file_hash, window);
    _Atomic uint64_t *const slot = &misses->windows[hash / (UINT64_MAX / MISSES_WINDOWS + 1)];
    if (add_score(slot, mix(hash, now >> WINDOW_PERIOD_SHIFT), returned ? RETURN_SCORE : 1) <
        WINDOW_DUE)
        return false;
    atomic_store_explicit(slot, 0, memory_order_relaxed);
    return true;
}
