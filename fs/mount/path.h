/* Mount points' paths, which may lead to a mount that cannot answer. */
#pragma once

#include <limits.h>

/* realpath(3) that also takes a dead mount, with or without a slash after it. */
int path_resolve(const char *path, char out[PATH_MAX]);

/* As path_resolve(), but the last components need not exist, nor what a symlink names. */
int path_resolve_missing(const char *path, char out[PATH_MAX]);

/* If inner is outer or lies below it, the rest of inner; otherwise NULL. Both are resolved. */
const char *path_within(const char *inner, const char *outer);

/* N for "/dev/fd/N", otherwise -1. */
int path_descriptor(const char *path);
