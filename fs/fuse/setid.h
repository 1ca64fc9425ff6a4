/* When set-id bits go. Under KILLPRIV_V2 the kernel leaves that to the daemon. */
#pragma once

#include "fs/fuse/internal.h"

/* Whether the file is set-group-id, and the caller neither in that group nor privileged. */
bool setid_group_is_unearned(fuse_req_t req, const struct stat *attributes);

/* The CHANGE_DROP_* that a SETATTR asks for. Returns -EPERM if its caller may not. */
int setid_drops(fuse_req_t req, struct inode *inode, unsigned *drops);
