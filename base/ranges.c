#include "base/ranges.h"

#include <string.h>
#include <sys/param.h>

#define RANGES_MAX 31

struct range {
    uint64_t start, end;
};

struct ranges {
    size_t count;
    struct range ranges[RANGES_MAX + 1]; /* sorted and apart; the last is scratch */
};

static const struct ranges everything = {1, {{0, UINT64_C(1) << 63}}};

/* Replaces ranges [first, last) with count others. */
static void splice_in(struct ranges *set, size_t first, size_t last, const struct range *with,
                      size_t count)
{
    memmove(&set->ranges[first + count], &set->ranges[last], (set->count - last) * sizeof *with);
    memcpy(&set->ranges[first], with, count * sizeof *with);
    set->count = set->count - (last - first) + count;
}

static void keep_within_bounds(struct ranges *set)
{
    if (set->count <= RANGES_MAX)
        return;

    const struct range *const ranges = set->ranges;
    size_t best = 0;
    for (size_t i = 1; i + 1 < set->count; i++)
        if (ranges[i + 1].start - ranges[i].end < ranges[best + 1].start - ranges[best].end)
            best = i;
    splice_in(set, best, best + 2, &(struct range){ranges[best].start, ranges[best + 1].end}, 1);
}

void ranges_add(struct pool *pool, struct ranges **place, uint64_t start, uint64_t end)
{
    if (!*place) {
        *place = pool_alloc(pool, sizeof **place);
        if (*place)
            (*place)->count = 0;
        else
            *place = (struct ranges *)&everything;
    }
    struct ranges *const set = *place;
    if (set == &everything)
        return;

    size_t first = 0;
    while (first < set->count && set->ranges[first].end < start)
        first++;
    size_t last = first;
    for (; last < set->count && set->ranges[last].start <= end; last++) {
        start = MIN(start, set->ranges[last].start);
        end = MAX(end, set->ranges[last].end);
    }
    splice_in(set, first, last, &(struct range){start, end}, 1);
    keep_within_bounds(set);
}

void ranges_remove(struct ranges *set, uint64_t start, uint64_t end)
{
    if (!set || set == &everything || start >= end)
        return;

    size_t first = 0;
    while (first < set->count && set->ranges[first].end <= start)
        first++;
    size_t last = first;
    while (last < set->count && set->ranges[last].start < end)
        last++;
    if (first == last)
        return;

    struct range left[2];
    size_t count = 0;
    if (set->ranges[first].start < start)
        left[count++] = (struct range){set->ranges[first].start, start};
    if (set->ranges[last - 1].end > end)
        left[count++] = (struct range){end, set->ranges[last - 1].end};
    splice_in(set, first, last, left, count);
    keep_within_bounds(set);
}

void ranges_clear(struct pool *pool, struct ranges **set)
{
    if (*set != &everything)
        pool_free(pool, *set, sizeof **set);
    *set = NULL;
}

uint64_t ranges_bytes(const struct ranges *set)
{
    uint64_t bytes = 0;
    for (size_t i = 0; set && i < set->count; i++)
        bytes += set->ranges[i].end - set->ranges[i].start;
    return bytes;
}

uint64_t ranges_next(const struct ranges *set, uint64_t offset)
{
    for (size_t i = 0; set && i < set->count; i++)
        if (set->ranges[i].end > offset)
            return MAX(offset, set->ranges[i].start);
    return UINT64_MAX;
}

uint64_t ranges_skip(const struct ranges *set, uint64_t offset)
{
    for (size_t i = 0; set && i < set->count; i++)
        if (set->ranges[i].start <= offset && offset < set->ranges[i].end)
            return set->ranges[i].end;
    return offset;
}
