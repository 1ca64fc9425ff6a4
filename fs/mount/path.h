/* Mount points' paths, which may lead to a mount that cannot answer. */
#pragma once

#include <limits.h>

/* realpath(3) that also takes a dead mount, with or without a slash after it. */
int path_resolve(const char *path, char out[PATH_MAX]);

/* As path_resolve(), but the last components need not exist, nor what a symlink names. */
int path_resolve_missing(const char *path, char out[PATH_MAX]);

/* N for "/dev/fd/N", otherwise -1. */
int path_descriptor(const char *path);
