/* Temporary mount points. */
#pragma once

#include "fs/mount/route.h"

/* Makes one in TMPDIR or, if that will not do, in the usual places. */
int scratch_make(char path[PATH_MAX], struct error *error);

/* Removes one whose mount is gone, with whatever has been written there since. */
int scratch_remove(const char *path, struct error *error);

/* Mounts by route on a temporary directory, and undoes it all. Fails as route does. */
int scratch_try(route_function *route, const struct options *options, struct error *error);
