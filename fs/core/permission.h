/* The kernel's permission checks, for work that the kernel does not see. */
#pragma once

#include "fs/core/acl.h"
#include "fs/core/inode.h"

/*
 * Context: not the inode's lock.
 * Whether the mode and the ACL give who all of wanted (R_OK, W_OK, X_OK). Its owner has every
 * right, since it could grant itself any.
 */
bool permission_allows(struct inode *inode, const struct acl_stranger *who, unsigned wanted);
