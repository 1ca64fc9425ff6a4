/* What each change of a workspace needs done on the disk. survey.c decides, and commit.c acts. */
#pragma once

#include "base/error.h"
#include "fs/archive/progress.h"
#include "fs/data/data.h"
#include "fs/data/origin.h"
#include "fs/snapshot/changes.h"

enum action {
    ACTION_NONE,
    ACTION_REMOVE,
    ACTION_MKDIR,
    ACTION_WRITE,  /* replace it by a draft */
    ACTION_LINK,   /* replace it by a hard link to a file that is on the disk under another name */
    ACTION_ADJUST, /* the file on the disk stays, and may get new attributes */
};

struct update {
    enum action action;
    char obstacle;         /* an enum obstacle, or 0 */
    struct stat disk;      /* what the survey found at the path; st_mode is 0 for nothing */
    size_t home;           /* the nearest directory above it that exists; holds its draft */
    size_t leader;         /* the first name of the same file */
    struct inode *former;  /* for the last two actions, the base snapshot's inode of that file */
    struct origin *origin; /* a reference to the version that the disk will have */
    bool moved;            /* its bytes come from another path of the disk */
    bool drafted;

    /* For a directory. */
    bool needed;   /* something will be put in it or below it */
    bool edited;   /* an entry of it will change */
    bool occupied; /* on the disk it holds, at any depth, a file that the workspace never had */
    bool early;    /* it was made before the drafts */
    bool dirty;    /* it needs an fsync */
    bool loosened; /* it has been made writable for the time being */
};

struct updates {
    struct fs *fs;
    struct origins *origins;
    struct array changes;
    struct update *items; /* one for each change */
    bool force;
    const struct meter *meter;
    struct error *error;
    char *buffer; /* DRAFT_BUFFER bytes */

    struct {
        int fd; /* or -1 */
        size_t index;
    } open[2]; /* the directories used last, latest first */
};

/*
 * A borrowed descriptor of the directory at that change's path, or a negative errno. It stays open
 * until two other directories have been asked for.
 */
int updates_directory(struct updates *self, size_t index);

/* Whether data needs bytes of a file on the disk that has changed or cannot be read. */
bool updates_lost_source(struct origins *origins, const struct data *data);

/* Whether inode's origin is read by that change's path, and other files or names need it. */
bool updates_origin_is_shared(const struct change *change, const struct inode *inode);

/* Whether the two differ in type, mode, owner, xattrs or mtime. */
bool updates_attributes_differ(const struct inode *inode, const struct inode *former);

bool updates_has_mtime(const struct inode *inode, struct timespec mtime);

/* Puts into words that rc came at that change's path. Returns rc. */
int updates_fail(const struct updates *self, size_t index, int rc);
