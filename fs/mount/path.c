#include "fs/mount/path.h"

#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SYMLINKS_MAX 40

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

/* Moves out, a resolved path, on by one name. Returns whether that name is a symlink. */
static bool step(char out[PATH_MAX], const char *name, char target[PATH_MAX])
{
    char *const end = out + strlen(out);
    if (!strcmp(name, "..") && *out)
        *strrchr(out, '/') = '\0';
    if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
        return false;
    (void)snprintf(end, PATH_MAX - (size_t)(end - out), "/%s", name);
    const ssize_t length = readlink(out, target, PATH_MAX - 1);
    if (length <= 0)
        return false;
    target[length] = '\0';
    *(*target == '/' ? out : end) = '\0';
    return true;
}

int path_resolve_missing(const char *path, char out[PATH_MAX])
{
    char pending[PATH_MAX];
    char target[PATH_MAX];
    if (*path != '/' && !getcwd(out, PATH_MAX))
        return -errno;
    if (*path == '/' || !out[1])
        *out = '\0';
    (void)g_strlcpy(pending, path, sizeof pending);

    unsigned links = 0;
    for (char *rest = pending; rest;) {
        if (!step(out, strsep(&rest, "/"), target))
            continue;
        if (++links > SYMLINKS_MAX)
            return -ELOOP;
        (void)g_strlcat(target, "/", sizeof target);
        (void)g_strlcat(target, rest ? rest : "", sizeof target);
        (void)g_strlcpy(rest = pending, target, sizeof pending);
    }
    if (!*out)
        (void)g_strlcpy(out, "/", PATH_MAX);
    return strlen(out) < PATH_MAX - 1 ? 0 : -ENAMETOOLONG;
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
