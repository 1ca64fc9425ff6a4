/* An existing mount, as a command's argument names it. */
#pragma once

#include <limits.h>

#include "fs/control/client.h"

/* Resolves argument, which must be the root of a mount, dead or alive. */
int mounted_resolve(const char *argument, char path[PATH_MAX], struct error *error);

/*
 * control_open() for a command that acts on a whole mount. A directory inside one is refused,
 * since whoever names it expects the rest to be left alone.
 */
int mounted_open(const char *argument, struct control **out, struct error *error);

/* Detaches what is mounted at path, if that is an rcufs mount whose daemon is dead. */
int mounted_clear_dead(const char *path, struct error *error);

/* route_unmount() that waits a moment for a busy mount, and then names some of its users. */
int mounted_detach(const char *path, dev_t device, bool lazy, struct error *error);

/* Archives the mount, and shows progress. If control is NULL, only tries whether it could. */
int mounted_save(struct control *control, const char *mountpoint, const char *file,
                 struct error *error);
