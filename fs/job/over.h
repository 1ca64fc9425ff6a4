/* --over DIR: a transient mount that is a private workspace of DIR, at DIR's own path. */
#pragma once

#include "fs/control/client.h"

/*
 * Context: the mount at path is served. If TMPDIR, or /tmp for want of it, lies in the workspace,
 * this points it elsewhere, so that temporary files are not among the job's changes.
 */
int over_move_tmpdir(const char *path, struct error *error);

/*
 * Context: the job has ended. Sums up its changes on stderr, and writes back all of them or those
 * in kept, which is as for control_limit(). What cannot be written back is saved in an archive.
 * Returns whether all that was asked for is in the directory.
 */
bool over_finish(struct control *control, const GString *kept, bool all);
