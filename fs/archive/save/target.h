/* A file that saves replace whole or not at all, or a descriptor that they stream to. */
#pragma once

#include "fs/archive/location.h"
#include "fs/archive/save/save.h"

struct target;

/*
 * Checks that path can be written, and that it does not lie at or under mountpoint (which may be
 * NULL). Holds its directory open, so later calls depend on neither the working directory nor
 * the mounts, unless that directory is removed and made again.
 */
int target_open(const char *path, const char *mountpoint, struct target **out, struct error *error);

/* Whether the path named a descriptor, as /dev/stdout does. */
bool target_is_stream(const struct target *target);

/* Writes an archive to fd. */
typedef int target_writer(void *context, int fd, enum compression compression, struct error *error);

/* Calls write on the stream, or on a temporary file that is then synced and renamed into place. */
int target_replace(struct target *target, target_writer *write, void *context, struct error *error);

/* target_replace() with save_stream(). Does nothing if fs is unchanged since the last time. */
int target_save(struct target *target, struct fs *fs, const struct meter *meter,
                struct error *error);

/* Has target_save() refuse a tree that would not load under that size=, not the present one. */
void target_limit(struct target *target, uint64_t size);

/* target_replace() with whatever fs holds, even if that would not load under its limits. */
int target_salvage(struct target *target, struct fs *fs, const struct meter *meter,
                   struct error *error);

/* While a stream is deferred target_save() writes nothing, since a stream takes only one save. */
void target_defer(struct target *target, bool deferred);

/* While the target is withheld, target_save() does nothing. */
void target_withhold(struct target *target, bool withheld);

/* Borrowed. Context: target is not a stream. */
const struct location *target_location(const struct target *target);

/*
 * The file's absolute path as it now is, or as it was if its directory has been removed. Empty if
 * /proc cannot tell. Context: target is not a stream.
 */
void target_path(const struct target *target, char out[PATH_MAX]);

/* target may be NULL. */
void target_close(struct target *target);
