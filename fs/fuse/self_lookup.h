/*
 * Telling the kernel what no reply or notification can. While a request waits for its answer, a
 * short-lived process looks the file up by its path and asks for its attributes, as a client would.
 * That does nothing if the daemon's user cannot reach the file in the daemon's mount namespace.
 */
#pragma once

#include "fs/fuse/request.h"

/*
 * For a LOOKUP by handle, which has claimed the inode. Returns false while it has to wait.
 *
 * The kernel makes a nameless entry for a file of which it knows no name. From Linux 6.16 such an
 * entry counts as stale whenever it is checked, and overlayfs checks the origin of every file that
 * it has copied up.
 */
bool self_lookup_reconnect(struct request *request);

/*
 * Answers a SETXATTR that has set an access ACL.
 *
 * The reply carries no mode, so the kernel fetches it at the next permission check. It ignores that
 * reply if a write overlaps it, and then checks against the old mode. Until the SETXATTR is
 * answered, the inode's lock keeps writers out.
 */
void self_lookup_answer_acl(fuse_req_t req, mode_t old_mode);

/* The name is about to be made. While files are being looked up, this spares a search for it. */
void self_lookup_hint(struct session *session, const struct inode *dir, struct name name);
