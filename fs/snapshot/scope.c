#include "fs/snapshot/scope.h"

#include <string.h>

const char *scope_next(struct scope scope, const char *previous)
{
    const size_t at = previous ? (size_t)(previous - scope.paths) + strlen(previous) + 1 : 0;
    return at < scope.size ? scope.paths + at : NULL;
}

bool scope_path_covers(const char *outer, const char *inner)
{
    const size_t length = strlen(outer);
    return !length || (!strncmp(outer, inner, length) && (!inner[length] || inner[length] == '/'));
}

bool scope_covers(struct scope scope, const char *path)
{
    for (const char *each = NULL; (each = scope_next(scope, each));)
        if (scope_path_covers(each, path))
            return true;
    return !scope.size;
}
