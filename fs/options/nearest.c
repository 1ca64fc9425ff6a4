#include "fs/options/nearest.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

enum {
    COMPARED = 32, /* bytes of each word */
    SHORTEST_PART = 3,
};

static bool same(char a, char b)
{
    return g_ascii_tolower(a) == g_ascii_tolower(b);
}

/* Insertions, deletions, changes and swaps of neighbours, ignoring case. */
static unsigned distance(const char *a, const char *b)
{
    const unsigned rows = (unsigned)strnlen(a, COMPARED);
    const unsigned columns = (unsigned)strnlen(b, COMPARED);
    unsigned cost[COMPARED + 1][COMPARED + 1] = {0};

    for (unsigned i = 0; i <= rows; i++) {
        for (unsigned j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            unsigned least = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            least = MIN(least, cost[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = least;
        }
    }

    const unsigned shared = MIN(rows, columns);
    if (shared >= SHORTEST_PART &&
        (g_ascii_strncasecmp(a, b, shared) == 0 || g_str_has_suffix(b, a)))
        return MIN(cost[rows][columns], 1);
    return cost[rows][columns];
}

void nearest_offer(struct nearest *nearest, const char *known)
{
    const unsigned found = distance(nearest->typed, known);
    if (!nearest->best || found < nearest->distance) {
        nearest->best = known;
        nearest->distance = found;
    }
}
