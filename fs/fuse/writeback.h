/*
 * Serving a mount with the kernel's writeback cache, and losing nothing.
 *
 * With that cache, write(2) returns before the daemon has the bytes. So the daemon never refuses a
 * cached page, and a full mount stops the write(2) calls that come later. A write sends a GETATTR
 * with FUSE_GETATTR_FH when the file's attributes have expired, and fails if that does. When the
 * mount becomes full, the attributes of every file are therefore expired, and no reply makes them
 * valid again until there is room.
 *
 * The kernel does not count dirty pages in st_blocks, and tar takes a file without blocks for one
 * hole. But the first write after the attributes were cached asks for security.capability. The
 * daemon then marks the file as possibly dirty and has the kernel ask at the next stat(2), which is
 * answered once the pages are stored. The writer's own stat(2) does not wait for that.
 *
 * On a mount without the option, all of these functions do nothing.
 */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "fs/core/setattr.h"
#include "fs/fuse/request.h"

/* Context: the kernel's INIT has been read. Refuses a kernel that lacks what this needs. */
int writeback_check(const struct session *session, struct error *error);

/*
 * Context: the request has no claims yet. Returns true if it must wait for its file's dirty pages,
 * as a stat(2), a search for holes or a new ACL may. Sets request->failure if they did not come.
 */
bool writeback_delays(struct request *request);

/* For a GETATTR: returns the error for the write(2) that has sent it, or 0 to serve it. */
int writeback_refusal(const struct request *request, struct inode *inode);

/* Amends the attributes for a reply. Returns false if the kernel must not cache them. */
bool writeback_amend(const struct request *request, struct inode *inode, struct stat *attributes);

/* For a GETXATTR, before its reply. */
void writeback_note_getxattr(const struct request *request, struct inode *inode, const char *name,
                             size_t size);

/* For a SETATTR, before it is applied. */
void writeback_amend_change(const struct request *request, const struct inode *inode,
                            struct inode_change *change);

/* For a SETATTR that has succeeded, before its reply. */
void writeback_note_setattr(const struct request *request, struct inode *inode);

/* For any other change that has succeeded, before its reply. */
void writeback_note_change(const struct request *request);

/* Call it after space may have been taken. */
void writeback_review(struct session *session);

/* Makes every later write(2) fail, because the mount is about to end. */
void writeback_close(struct session *session);

/* Stores what earlier ones still bring. Returns at once if the kernel has ended the connection. */
void writeback_await_writers(struct session *session);

/* Counts a WRITE if the option would have spared it. */
void writeback_count(const struct request *request);
