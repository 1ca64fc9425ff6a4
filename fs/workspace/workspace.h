/*
 * A workspace: a filesystem that starts as a view of a real directory (base=), and can write its
 * changes back there.
 *
 * The snapshot named "base" always describes that directory as the workspace last knew it. Each of
 * its regular files is an origin (fs/data/origin.h) and nothing else. The snapshot thus holds no
 * data, and its origins tell which paths have changed on the disk since.
 *
 *     scan.c      reads the directory into a new filesystem
 *     survey.c    compares the changes with the disk, and decides what each needs
 *     commit.c    does that, by way of draft.c
 *     salvage.c   writes the changes to an archive instead
 */
#pragma once

#include "base/error.h"
#include "base/path_list.h"
#include "fs/archive/progress.h"
#include "fs/core/fs.h"
#include "fs/snapshot/actor.h"
#include "fs/snapshot/scope.h"

#define WORKSPACE_SNAPSHOT "base"

/* Context: after scan_base(), outside fs_enter(). Takes the snapshot, which cannot be deleted. */
int workspace_begin(struct fs *fs, struct error *error);

/*
 * Context: origins->applying. As changes_find(), from that snapshot to the live tree. Unless actor
 * is NULL, it first does changes_check_scope().
 */
int workspace_find_changes(struct fs *fs, struct scope scope, struct actor *actor,
                           struct array *changes);

struct application {
    struct scope scope;
    struct actor *actor; /* as above */
    bool dry_run, force;
    const struct meter *meter; /* can call it off until the first name changes */
    struct path_list report;   /* each path with its obstacle, or if none has one, its change */
};

/*
 * Context: outside fs_enter(), on a filesystem with a base.
 * Writes one instant's changes to the base directory, and moves the snapshot forward. If any path
 * has an obstacle it writes nothing, and still returns 0.
 */
int workspace_apply(struct fs *fs, struct application *application, struct error *error);
