/*
 * A second name in the root directory, for a file that the daemon's user has no path to.
 *
 * The name exists only in the kernel's cache, and no listing shows it. It must let nobody else into
 * a private directory, so the kernel has to ask for it at each use, and is answered only the first
 * time and for uid 0, as which overlayfs checks its layers. A directory cannot have an alias, since
 * the kernel would move it there.
 */
#pragma once

#include "fs/fuse/session.h"

typedef void alias_user(void *context, const char *name);

/*
 * Context: an errand, with a reference to an inode that the kernel knows or has known.
 *
 * Calls use, which may have the name looked up once. A cached name keeps a removed file's space, so
 * the kernel is then told to drop it: at once, or in a second or two if it is to linger.
 */
void alias_offer(struct session *session, const struct inode *inode, bool lingers, alias_user *use,
                 void *context);

/* For a LOOKUP that has found nothing. Returns the inode with a reference, or NULL. */
struct inode *alias_resolve(struct session *session, const struct fuse_in_header *lookup);

/* For the housekeeping, which this keeps awake while any alias lingers. */
void alias_drop_old(struct session *session);

/* Context: the housekeeping and the errands have ended. */
void alias_forget_all(struct session *session);
