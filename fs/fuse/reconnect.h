/*
 * Giving the kernel a name for a file that it asks for by handle.
 *
 * Without one it makes a nameless entry. From Linux 6.16 such an entry counts as stale whenever it
 * is checked, and overlayfs checks the origin of every file that it has copied up. So before the
 * daemon answers, a short-lived process looks the file up by its path, as any client would.
 */
#pragma once

#include "fs/fuse/request.h"

/* For a LOOKUP by handle, which has claimed the inode. Returns false while it has to wait. */
bool reconnect_step(struct request *request);
