/* Temporary directories, most of them mount points. */
#pragma once

#include "fs/mount/route.h"

/* Makes a directory in TMPDIR or, if that will not do, in the usual places. */
int scratch_make(char path[PATH_MAX], struct error *error);

/* Removes a directory whose mount is gone, with whatever has been written there since. */
int scratch_remove(const char *path, struct error *error);

/* A directory that a helper process makes and removes, so that it goes even if we are killed. */
struct scratch {
    pid_t sweeper;
    int channel;
    char path[PATH_MAX];
};

int scratch_begin(struct scratch *scratch, struct error *error);

/* Returns once the directory is gone, along with its contents or a dead mount on it. */
void scratch_end(const struct scratch *scratch);

/* Mounts by route on a temporary directory, and undoes it all. Fails as route does. */
int scratch_try(route_function *route, const struct options *options, struct error *error);
