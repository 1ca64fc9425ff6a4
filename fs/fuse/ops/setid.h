/* When set-id bits go. Under KILLPRIV_V2 the kernel leaves that to the daemon. */
#pragma once

#include "fs/core/inode_node.h"
#include "fs/core/setattr.h"
#include "fs/fuse/request.h"

/* Whether the file is set-group-id, and the caller neither in that group nor privileged. */
bool setid_group_is_unearned(fuse_req_t req, const struct inode *inode);

/* The CHANGE_DROP_* that a SETATTR asks for, unless its caller has shown no right to them. */
unsigned setid_drops(fuse_req_t req, struct inode *inode);

/* Drops the bits that setid_drops() spared, now that a write has shown the caller's right. */
void setid_before_write(fuse_req_t req, struct inode *inode);

/* The mode for a new inode in the request's directory, without an unearned set-group-id bit. */
mode_t setid_for_creation(fuse_req_t req, mode_t mode);
