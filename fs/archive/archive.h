/*
 * Archives in and out.
 *
 * Saving runs inside the daemon, so it uses no allocator that aborts. That rules out libarchive,
 * which only loading uses. Everything here is called outside fs_enter(), and none of it changes
 * the process's locale.
 */
#pragma once

#include "base/error.h"
#include "fs/core/fs.h"

/* Told of long work a few times a second. total is 0 if unknown. Returns false to cancel. */
struct meter {
    bool (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
};

enum compression {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_XZ,
    COMPRESSION_ZSTD,
    COMPRESSION_BZIP2,
};

/*
 * Adds an archive's or a directory's contents to fs, which is not mounted. Waits first for a
 * daemon that is still saving to path. A member named "." sets the root's attributes.
 * Context: the user namespace that will serve fs. meter may be NULL, here and below.
 */
int load_path(struct fs *fs, const char *path, const struct meter *meter, struct error *error);

/* Writes one instant of fs to fd as a pax archive. *change_count, if not NULL, names it. */
int save_stream(struct fs *fs, int fd, enum compression compression, const struct meter *meter,
                uint64_t *change_count, struct error *error);

/* A file that saves replace whole or not at all, or a descriptor that they stream to. */
struct target;

/*
 * Checks that path can be written, and that it does not lie at or under mountpoint (which may be
 * NULL). Holds its directory open, so later calls depend on neither the working directory nor
 * the mounts.
 */
int target_open(const char *path, const char *mountpoint, struct target **out, struct error *error);

/* Whether the path named a descriptor, as /dev/stdout does. */
bool target_is_stream(const struct target *target);

/* Writes an archive to fd. */
typedef int target_writer(void *context, int fd, enum compression compression, struct error *error);

/* Has write fill the stream, or a temporary file that is then synced and renamed into place. */
int target_replace(struct target *target, target_writer *write, void *context, struct error *error);

/*
 * target_replace() with save_stream(). Does nothing if fs is unchanged since the last time.
 * A stream cannot take an archive back, so from target_lock() to target_depart() it gets none.
 */
int target_save(struct target *target, struct fs *fs, const struct meter *meter,
                struct error *error);

/*
 * For a daemon with save=, called once its session has started: from the moment its mount is gone
 * until target_close(), load_path() and target_open() of this file wait. Starts a thread.
 * connection is the mount's /dev/fuse descriptor, borrowed until target_depart().
 */
int target_lock(struct target *target, int connection, struct error *error);

/* Begins that wait now. Call it before unmounting, and before the connection is closed. */
void target_depart(struct target *target);

/* target may be NULL. */
void target_close(struct target *target);
