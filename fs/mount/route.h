/*
 * The routes to a mounted /dev/fuse descriptor, and back. Paths must be resolved. Every mount is
 * of type fuse.rcufs and has default_permissions.
 */
#pragma once

#include "fs/options/options.h"

/*
 * Each returns the connection, or -EPERM if the route is closed to this process. error then holds
 * the diagnosis.
 */
typedef int route_function(const struct options *options, const char *path, struct error *error);

route_function route_by_syscall;

/* Also -EACCES, if the helper would mount but for allow_other. */
route_function route_by_helper;

/* Tries mount(2), and then the helper. */
route_function route_by_any;

/* Returns 0 if /dev/fuse opens, as every route needs, or -EPERM with the diagnosis. */
int route_check_device(struct error *error);

/* Returns a copy of fd, if that is /dev/fuse. */
int route_by_descriptor(int fd, struct error *error);

/* Whether its filesystem is mounted anywhere, or still in use after a lazy unmount. */
bool route_is_mounted(int connection);

/* Ends the mount's connection, which fails every request. Needs fusectl or privilege. */
int route_abort(const char *path, dev_t device);

/* By umount(2) or the helper. Returns -EBUSY if the mount is in use, unless lazy. */
int route_unmount(const char *path, bool lazy, struct error *error);
