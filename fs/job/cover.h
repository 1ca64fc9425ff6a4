/*
 * Keeping a job away from the files that its mount covers.
 *
 * The mount is made in a mount namespace of the job's own, and is never removed from it. A process
 * that outlives the daemon therefore finds a dead mount, and the kernel frees the namespace with
 * its last process. What is left are the ways around the mount that the job would inherit: a
 * working directory beneath it, and descriptors of directories, which lead through the caller's
 * namespace wherever they point.
 *
 *     cover_begin()      this process still sees the files, and so does a daemon that it forks
 *     (the daemon loads, and mounts with SERVICE_COVERING)
 *     cover_move_in()    from here on neither this process nor its children do
 */
#pragma once

#include "base/error.h"

/* Whether path is a directory with contents, or one that cannot be listed. */
bool cover_is_needed(const char *path);

/* Context: one thread. Enters the namespace, for good. */
int cover_begin(const char *path, struct error *error);

/* Context: the mount is served. After a failure the job must not start. */
int cover_move_in(struct error *error);

/*
 * A simulated crash ends the directories that processes stand in. If cover_move_in() found the
 * working directory in the mount, this enters it again by its path, or else the mount's top.
 */
void cover_reenter(void);
