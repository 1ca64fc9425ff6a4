/*
 * Giving the kernel the mode that an access ACL has set.
 *
 * The reply to a SETXATTR carries no mode, so the kernel fetches it at the next permission check.
 * But it ignores that reply if a write overlaps it, and overlayfs copies the old mode without
 * asking. Until the SETXATTR is answered the inode's lock keeps writers out, so a lookup
 * (self_lookup.h) made by then brings the mode in. It cannot be put off until somebody asks.
 */
#pragma once

#include "fs/fuse/request.h"

/* Answers a SETXATTR that has set an access ACL. */
void acl_mode_answer(fuse_req_t req, mode_t old_mode);
