/*
 * A regular file's contents.
 *
 * Under a memory budget, an operation that takes a struct progress may answer -EWOULDWAIT, "would
 * wait". The caller must then call file_wait() and, if that returns 0, try again:
 *
 *     struct progress progress = {0};
 *     do
 *         rc = file_write(fs, inode, bytes, length, offset, &progress);
 *     while (rc == -EWOULDWAIT && (rc = file_wait(fs, &progress)) == 0);
 *
 * A write or copy that fails has still stored its first progress.done bytes.
 */
#pragma once

#include "fs/core/fs.h"
#include "fs/data/cost.h"
#include "fs/data/progress.h"

struct data_view;

/* Blocks for memory or spill I/O. Context: no lock held. */
int file_wait(struct fs *fs, struct progress *progress);

/* Returns the bytes read, short only at the end of the file. May block for spill I/O. */
ssize_t file_read(struct fs *fs, struct inode *inode, void *buffer, size_t length, uint64_t offset);

/*
 * Reads without waiting, from a file that has all of the range, as far as it lies inside the file,
 * in the base directory's page cache. Otherwise returns -EWOULDWAIT, and sets progress->on_base if
 * file_read() will need that directory.
 */
ssize_t file_try_read_base(struct fs *fs, struct inode *inode, void *buffer, size_t length,
                           uint64_t offset, struct progress *progress);

/*
 * Pins up to DATA_VIEW_MAX bytes for an outside page cache; release them with view_unpin()
 * before any other call. Returns -EWOULDWAIT if some are cold: file_read() gets those.
 * Either way, holes in the range count as data from now on: a mapping may dirty them unseen, and
 * cp and tar would skip them. writable says that the reader could map the file for writing.
 */
int file_view(struct fs *fs, struct inode *inode, size_t length, uint64_t offset, bool writable,
              struct data_view *view);

/* With progress->urgent, the bytes are a mapping's dirty pages. */
int file_write(struct fs *fs, struct inode *inode, const void *bytes, size_t length,
               uint64_t offset, struct progress *progress);

/* Context: the file's lock. These two are steps of inode_change(). */
int file_truncate(struct fs *fs, struct inode *inode, uint64_t size, struct progress *progress);
void file_keep_mtime(struct inode *inode);

/* mode is fallocate(2)'s: KEEP_SIZE, PUNCH_HOLE and ZERO_RANGE. Under a budget it only punches. */
int file_allocate(struct fs *fs, struct inode *inode, int mode, uint64_t offset, uint64_t length,
                  struct progress *progress);

struct file_range {
    struct inode *inode;
    uint64_t offset;
};

/* Whether a range of a regular file has an unwritten page, even one that file_seek() hides. */
bool file_has_hole(struct inode *inode, uint64_t start, uint64_t end);

/* Shares whole blocks and copies the rest. May stop early, as copy_file_range(2) may. Returns
 * -EXDEV for bytes that may be in the base directory: a copy must not depend on that. */
int file_copy(struct fs *fs, struct file_range from, struct file_range to, uint64_t length,
              struct progress *progress);

/* whence is SEEK_DATA or SEEK_HOLE. Returns the offset, or -ENXIO. */
int64_t file_seek(struct inode *inode, uint64_t offset, int whence);

/* The space that writing all of a range, as far as it lies inside the file, would take. */
struct data_cost file_cost(struct inode *inode, uint64_t offset, uint64_t length);

/* Finds the first range from *end on that was a hole when file_view() gave it out. */
bool file_next_cached_hole(struct inode *inode, uint64_t *start, uint64_t *end);

/* Counts bytes of a mapping that could not be stored, and marks the file as damaged. */
void file_note_loss(struct fs *fs, struct inode *inode, uint64_t bytes);

/* Whether the file has lost pages of a mapping. Truncating it to nothing clears that. */
bool file_is_damaged(const struct inode *inode);

/* The error and the message for an attempt to copy a damaged file. */
#define EDAMAGED ENOTRECOVERABLE
#define FILE_DAMAGED_TEXT                                                                          \
    "a file has lost data that was written through mmap on a full mount; remove it, write it "     \
    "anew or roll it back"
