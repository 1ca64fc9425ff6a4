/*
 * Making sure that what a program stores through a mapping will fit, or that it gets SIGBUS.
 *
 * The daemon hears of a store only when the kernel writes the page back, which is too late to
 * refuse it. But the kernel has to read a page before it can be dirtied, and a fault whose READ
 * fails raises SIGBUS. So a READ for a writable mapping is refused if its pages could not be
 * stored.
 *
 * Holes that the kernel has read are exposed: they may become dirty without another request. When
 * more is exposed than there is room for, a sweep has the kernel write those pages back and drop
 * them. Shared blocks are too common to count like that, so a file is swept when its mapping's
 * pages begin to fill the mount. What is dirty by then goes into the reserve.
 */
#pragma once

#include "fs/data/cost.h"
#include "fs/fuse/request.h"

/* Starts the thread that sweeps. Even a failed call needs mappings_stop() and mappings_free(). */
int mappings_start(struct session *session);
/* Context: the workers still run, since a sweep waits for them. */
void mappings_stop(struct session *session);
/* Context: the workers have ended. */
void mappings_free(struct session *session);

/*
 * For a READ through a descriptor that can write. Returns true to serve it. Otherwise it has been
 * refused, or left to wait.
 */
bool mappings_admit(fuse_req_t req, struct inode *inode, uint64_t offset, size_t size);

/* Counts holes that a READ is about to give to the kernel. */
void mappings_expose(struct session *session, const struct inode *inode, uint64_t bytes);

/* Pages of a mapping have been stored at offset, and have taken that much space. */
void mappings_note_writeback(struct session *session, struct inode *inode, uint64_t offset,
                             struct data_cost cost);

/* Sweeps all of a file soon, beginning at an offset. */
void mappings_drop_pages(struct session *session, const struct inode *inode, uint64_t offset);

/* Call it after a change, which may have taken the room that exposed holes were counting on. */
void mappings_review(struct session *session);

/*
 * Context: not a worker. Returns once the dirty pages of every mapping are stored, live or gone.
 * It drops all cached pages, so it is for the end of a mount.
 */
void mappings_flush(struct session *session);
