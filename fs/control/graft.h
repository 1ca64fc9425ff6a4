/*
 * Putting a clone or a load in its place. The daemon builds it unseen, in a stage (see
 * fs/snapshot/stage.h). The client then calls mkdir() or the like at the destination, and the
 * daemon answers by moving the staged inode there instead of making a new one. That is a graft. It
 * has the kernel check the client's right to add the name, and send the inotify events.
 */
#pragma once

#include "fs/control/call.h"

/*
 * Checks call->destination, and has the actor's copies take the group that they would get there.
 * The client must then try to make an entry of that type there (the probe), so that the kernel has
 * checked its right before anything is stored.
 */
int graft_aim(struct call *call, mode_t type);

/*
 * Context: the daemon's lock. Answers the caller's request to make an entry, with -PROBE_SEEN or by
 * a graft. Returns -ENODATA if the call has not asked for it.
 */
int graft_take_entry(struct call *call, struct inode *dir, const char *name, mode_t type,
                     struct inode **out);

/* Has the client make an entry for each one in the stage, and grafts them. Frees the stage. */
int graft_stage(struct call *call, struct inode *stage);
