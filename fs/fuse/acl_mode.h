/*
 * Giving the kernel the mode that an access ACL has set.
 *
 * The reply to a SETXATTR carries no mode, so the kernel fetches it at the next permission check.
 * It ignores that reply if a write or another change overlaps it, and then checks against the old
 * mode. Until the SETXATTR is answered the inode's lock keeps writers out, so a lookup
 * (self_lookup.h) made by then brings the mode in.
 *
 * Every ACL that changes what somebody may do gets that lookup, but for one kind: `cp -a` and
 * `sed -i` open each file that they have finished to the group and to others. There the old mode
 * grants nothing that the new one refuses, and the lookup is put off until one of those users asks
 * for the attributes.
 */
#pragma once

#include "fs/fuse/request.h"

/* Answers a SETXATTR that has set an access ACL. */
void acl_mode_answer(fuse_req_t req, mode_t old_mode);

/* For a GETATTR that has no claims yet. Returns true while it has to wait for a lookup. */
bool acl_mode_delays(struct request *request);
