/*
 * A second name in the root directory, for a file that the daemon's user has no path to.
 *
 * The name is random, no listing shows it, and it answers one lookup. A name that lasted would let
 * whoever learnt it into a private directory, so an alias is of no use to overlayfs, which checks
 * its names again as any user. A directory cannot have one, since the kernel would move it there.
 */
#pragma once

#include "fs/fuse/session.h"

typedef void alias_user(void *context, const char *name);

/*
 * Context: an errand, which holds a reference to the inode until the name has been looked up.
 * Calls use, and then has the kernel drop the name, which would keep a removed file's space.
 */
void alias_offer(struct session *session, struct inode *inode, alias_user *use, void *context);

/* For a LOOKUP in the root that has found nothing. Returns the inode with a reference, or NULL. */
struct inode *alias_resolve(struct session *session, const char *name);
