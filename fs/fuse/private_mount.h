/*
 * A way in for a daemon that does not see its mount, since that is covered, detached or in another
 * namespace.
 *
 * From Linux 5.15, mounting a connection again gives a second mount of the same filesystem, with
 * the same caches. This one is attached nowhere and lasts for one lookup, or it would keep the
 * daemon from ending. Making it can wait for a lock that sync(2) holds, so a notifier does that.
 */
#pragma once

#include "fs/fuse/session.h"

/* It takes CAP_SYS_ADMIN, and also works only in the user namespace of the first mount. */
bool private_mount_is_allowed(void);

/*
 * Context: as for notifier_run().
 * Makes the mount, notes its device as the session's, and carries out the order unless it is NULL.
 * Returns whether it could mount.
 */
bool private_mount_visit(struct session *session, struct lookup_order *order);
