/* Putting a clone or a load in its place, by entries that the client makes there. */
#pragma once

#include "fs/control/call.h"

/*
 * Checks call->destination, and has the actor's copies take the group that they would get there.
 * The client must begin to make an entry of that type there, so that the kernel has checked its
 * right before anything is stored.
 */
int graft_aim(struct call *call, mode_t type);

/*
 * Context: the daemon's lock. Answers the caller's request to make an entry, with -PROBE_SEEN or by
 * a graft. Returns -ENODATA if the call has not asked for it.
 */
int graft_take_entry(struct call *call, struct inode *dir, const char *name, mode_t type,
                     struct inode **out);

/*
 * Has the client make an entry for each of the stage's, which the handler then turns into a graft.
 * So the kernel checks the right to add the name, and tells those who watch. Frees the stage.
 */
int graft_stage(struct call *call, struct inode *stage);
