/*
 * Keeping a mount's files when its last save has failed, and telling the next load.
 *
 * After umount(8) or a signal there is no command left to fail. So the archive is written to a
 * directory that is private to the user, on whichever filesystem has room, and a note is left for
 * whoever loads the older archive. The note does not go beside that archive, whose directory is
 * likely to be full or gone.
 */
#pragma once

#include <limits.h>

#include "fs/archive/save/target.h"

#define RESCUE_NOTE_BYTES (2 * sizeof(struct error))

/* Set patient, and zero the other fields. */
struct rescue {
    bool patient; /* the caller can stay, and call rescue_save() for as long as pending is set */
    bool pending; /* no place had room, so the files exist only in memory */
    char archive[PATH_MAX]; /* the path that could not be written; empty for a stream */
    char time[32];          /* of that failure */
    struct error cause;
};

/* cause is why target_save() has failed. */
void rescue_begin(struct rescue *rescue, const struct target *target, const struct error *cause);

/* Makes one attempt and leaves the note. Sets outcome to the cause, and where the files now are. */
void rescue_save(struct rescue *rescue, struct fs *fs, const struct meter *meter,
                 struct error *outcome);

/*
 * Has write make an archive in the first of the same places that will take it, and sets path. The
 * file's name ends in name, and it does not lie in the directory outside. Leaves no note.
 */
int rescue_keep(const char *name, const char *outside, target_writer *write, void *context,
                char path[PATH_MAX], struct error *error);

typedef void rescue_listener(const char *note);

/*
 * Tells each of this user's notes about the archive at path, which need not exist. A note lasts
 * until its rescued archive is gone or, if it has none, until the archive at path is replaced.
 */
void rescue_tell(const char *path, rescue_listener *listener);
