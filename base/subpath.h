/* Whether one path lies beneath another, going by their text alone. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* If inner is outer or lies below it, the rest of inner; otherwise NULL. Both are resolved. */
static inline const char *path_within(const char *inner, const char *outer)
{
    const size_t length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
    const bool within = !strncmp(inner, outer, length) && (!inner[length] || inner[length] == '/');
    return within ? inner + length : NULL;
}
