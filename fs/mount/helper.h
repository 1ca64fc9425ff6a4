/*
 * fusermount3, which mounts and unmounts for an ordinary user. libfuse would run it too, but
 * prints what goes wrong where a caller cannot get at it.
 */
#pragma once

#include <limits.h>

#include "fs/options/options.h"

#define HELPER_NAME "fusermount3"

/* Searches the system's directories, then PATH, and then /usr/local/bin. */
bool helper_find(char out[PATH_MAX]);

/* For anyone but root, the helper looks the mount up in /etc/mtab, which a bare root filesystem
 * lacks. */
bool helper_can_unmount(void);

/*
 * Returns the connection, or -ENOENT if there is no helper, -EINVAL for an option that it lacks,
 * or -EPERM. said is then its complaint, safe to print.
 */
int helper_mount(const struct options *options, const char *path, struct error *said);

/* Fails as helper_mount(), or with -EBUSY. */
int helper_unmount(const char *path, bool lazy, struct error *said);

/* The descriptor that a helper process has already sent down a socket, or -1. */
int helper_receive(int channel);
