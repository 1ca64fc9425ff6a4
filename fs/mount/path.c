#include "fs/mount/path.h"

#include <errno.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>

int path_resolve(const char *path, char out[PATH_MAX])
{
    char bare[PATH_MAX];
    size_t length = g_strlcpy(bare, path, sizeof bare);
    if (length >= sizeof bare)
        return -ENAMETOOLONG;

    /* A final "/" or "/." would have realpath() search the directory. */
    while (length > 1 &&
           (bare[length - 1] == '/' || (bare[length - 1] == '.' && bare[length - 2] == '/')))
        bare[--length] = '\0';
    return realpath(bare, out) ? 0 : -errno;
}

bool path_within(const char *inner, const char *outer)
{
    const size_t length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '\0' || inner[length] == '/');
}

int path_descriptor(const char *path)
{
    static const char prefix[] = "/dev/fd/";
    if (strncmp(path, prefix, strlen(prefix)) != 0 || !g_ascii_isdigit(path[strlen(prefix)]))
        return -1;
    char *end;
    const unsigned long number = strtoul(path + strlen(prefix), &end, 10);
    return *end == '\0' && number <= INT_MAX ? (int)number : -1;
}
