/*
 * Keeping the kernel's cached attributes true, although replies and changes overtake each other.
 *
 * The kernel applies a reply when the thread that asked next runs. After most changes it only marks
 * its attributes as expired, so an older reply that is applied later would stay for good. An
 * invalidation makes the kernel ignore every reply that it has asked for so far. A change sends one
 * if another thread has been given the attributes since the previous change.
 */
#pragma once

#include <sys/stat.h>

#include "fs/fuse/request.h"

/* Only rcufs changes the tree, so the kernel may keep what it learns for good. */
#define CACHE_SECONDS 1e9

/* Gets the attributes for a reply, and returns for how many seconds the kernel may keep them. */
double attribute_cache_fill(const struct request *request, struct inode *inode, struct stat *out);

/* Context for the rest: the inode has changed, and the request has not been answered yet. */

/* Has the kernel ask for the attributes again. This waits for no lock. */
void attribute_cache_expire(const struct session *session, const struct inode *inode);

/* The same, if a reply with older ones may be on its way to any thread but the given one. */
void attribute_cache_settle(const struct request *request, struct inode *inode, uint32_t thread);

/* Does that for the inodes that a change has claimed. error is what its reply will say. */
void attribute_cache_settle_change(const struct request *request, int error);
