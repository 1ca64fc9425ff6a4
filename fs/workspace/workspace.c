#include "fs/workspace/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/host/beneath.h"
#include "base/map.h"
#include "base/thread.h"
#include "fs/core/freeze.h"
#include "fs/snapshot/compare.h"
#include "fs/snapshot/snapshot.h"
#include "fs/workspace/commit.h"
#include "fs/workspace/draft.h"
#include "fs/workspace/obstacle.h"
#include "fs/workspace/survey.h"

/* The byte of the base directory that is locked. No other program is likely to choose it. */
#define LOCKED_BYTE 0x72637566
#define LOCK_PAUSE_NS 20000000U

int workspace_begin(struct fs *fs, struct error *error)
{
    const int rc =
        snapshot_take(fs, (struct snapshot_key){fs_root(fs), .name = WORKSPACE_SNAPSHOT}, false);
    if (rc == -ENOSPC)
        return error_set(error, rc,
                         "cannot start the workspace: nr_inodes must be at least twice the number "
                         "of files in the base directory");
    if (rc)
        return error_system(error, rc, "cannot start the workspace");
    fs->base = fs->snapshots;
    return 0;
}

int workspace_find_changes(struct fs *fs, struct scope scope, struct actor *actor,
                           struct array *changes)
{
    freeze_begin(fs, FREEZE_WRITES);
    int rc = actor ? changes_check_scope(fs, fs->base->root, fs_root(fs), scope, actor) : 0;
    if (!rc)
        rc = changes_find(fs, fs->base->root, fs_root(fs), scope, changes);
    fs->epoch = ++fs->generations; /* the copies are about to be a snapshot's */
    freeze_end(fs);
    return rc;
}

/*
 * Keeps other workspaces from applying to the directory until the returned descriptor is closed.
 * flock(2) would wait for ever under `flock DIR rcufs run`, and a directory takes no write lock
 * from fcntl(2). So this takes a read lock, and backs off if anybody else has one.
 */
static int lock_directory(const struct updates *updates)
{
    for (;;) {
        const int dir = beneath_open(updates->origins->dir, "", O_RDONLY | O_DIRECTORY, false);
        struct flock own = {.l_type = F_RDLCK, .l_start = LOCKED_BYTE, .l_len = 1};
        struct flock other = {.l_type = F_WRLCK, .l_start = LOCKED_BYTE, .l_len = 1};
        if (dir < 0 || fcntl(dir, F_OFD_SETLK, &own) || fcntl(dir, F_OFD_GETLK, &other) ||
            other.l_type == F_UNLCK || other.l_start != LOCKED_BYTE)
            return dir;
        close(dir);
        if (!updates->meter->report(updates->meter->context, 0, 0))
            return -ECANCELED;
        nanosleep(&(struct timespec){.tv_nsec = (long)(thread_clock() % LOCK_PAUSE_NS)}, NULL);
    }
}

/*
 * Pins each file that is about to go while a snapshot, a copy or a change that is not being applied
 * still has its bytes. A file that cannot be read is of use only to a later apply, which links it.
 */
static int pin_what_goes(struct updates *updates, bool in_part)
{
    AUTO(map_free) struct map reused = {0};
    for (size_t i = 0; i < updates->changes.count; i++)
        if (updates->items[i].origin && map_set(&reused, (uintptr_t)updates->items[i].origin, 1))
            return -ENOMEM;
    for (size_t i = 0; i < updates->changes.count; i++) {
        const struct change *const change = changes_at(&updates->changes, i);
        struct origin *const origin = change->from ? change->from->data.origin : NULL;
        struct update *const update = &updates->items[i];
        if (!origin || update->action == ACTION_NONE || map_number(&reused, (uintptr_t)origin) ||
            !origin_matches(origin, &update->disk) ||
            !updates_origin_is_shared(change, change->from))
            continue;
        const int rc = origin_pin(updates->origins, origin);
        if (rc && in_part && update->disk.st_nlink == 1)
            update->obstacle = OBSTACLE_NEEDED;
        else if (rc == -EMFILE && !update->obstacle)
            update->obstacle = OBSTACLE_UNPINNED;
    }
    return 0;
}

static bool is_obstructed(const struct updates *updates, size_t index)
{
    const char obstacle = updates->items[index].obstacle;
    return obstacle &&
           !(updates->force && (obstacle == OBSTACLE_CONFLICT || obstacle == OBSTACLE_UNPINNED));
}

/* 'A', 'M' or 'D', or 0 if the disk has nothing to gain but a directory's times. */
static char status_of(const struct change *change, const struct update *update)
{
    if (update->action == ACTION_REMOVE)
        return 'D';
    if (update->action == ACTION_ADJUST)
        return updates_attributes_differ(change->to, update->former) ? 'M' : 0;
    if (update->action != ACTION_NONE)
        return update->disk.st_mode ? 'M' : 'A';
    return change->in_scope && S_ISDIR(update->disk.st_mode) && change->from && change->to &&
                   !compare_metadata(change->to, change->from)
               ? 'M'
               : 0;
}

/* Returns whether any path has an obstacle, or an error. */
static int make_report(const struct updates *updates, struct path_list *report)
{
    bool obstructed = false;
    for (size_t i = 0; i < updates->changes.count; i++)
        obstructed |= is_obstructed(updates, i);
    for (size_t i = 0; i < updates->changes.count; i++) {
        const struct change *const change = changes_at(&updates->changes, i);
        char tag = 0;
        if (!obstructed)
            tag = status_of(change, &updates->items[i]);
        else if (is_obstructed(updates, i))
            tag = updates->items[i].obstacle;
        if (tag && path_list_add(report, tag, i ? change->path : "."))
            return -ENOMEM;
    }
    return obstructed;
}

static int move_base(struct updates *updates)
{
    struct fs *const fs = updates->fs;
    for (size_t i = 0; i < updates->changes.count; i++) {
        struct origin *const origin = updates->items[i].origin;
        if (origin) {
            struct data *const data = &changes_at(&updates->changes, i)->to->data;
            data_clear(&fs->store, data);
            data_set_origin(data, origin_get(origin));
        }
    }
    rwlock_lock(&fs->snapshot_lock);
    const int rc = changes_patch(fs, &updates->changes, true);
    rwlock_unlock(&fs->snapshot_lock);
    return rc ? error_system(updates->error, rc, "the changes are applied, but still count as new")
              : 0;
}

static int apply_changes(struct updates *updates, struct application *application)
{
    AUTO(fd_close) const int lock = lock_directory(updates);
    if (lock < 0)
        return error_system(updates->error, lock, "cannot open the base directory");
    int rc = survey_disk(updates);
    if (!rc)
        rc = pin_what_goes(updates, application->scope.size);
    if (!rc)
        rc = make_report(updates, &application->report);
    if (!rc && !application->dry_run && !(rc = commit_updates(updates)))
        rc = move_base(updates);
    fd_close(&updates->open[0].fd);
    fd_close(&updates->open[1].fd);
    return rc > 0 ? 0 : rc;
}

int workspace_apply(struct fs *fs, struct application *application, struct error *error)
{
    struct updates updates = {
        .fs = fs,
        .origins = fs->store.origins,
        .force = application->force,
        .meter = application->meter,
        .error = error,
        .open = {{.fd = -1}, {.fd = -1}},
    };
    *error->text = '\0';
    MUTEX_GUARD(&updates.origins->applying);
    int rc = workspace_find_changes(fs, application->scope, application->actor, &updates.changes);
    if (!rc) {
        updates.items = calloc(updates.changes.count, sizeof *updates.items);
        updates.buffer = malloc(DRAFT_BUFFER);
        rc = updates.items && updates.buffer ? apply_changes(&updates, application) : -ENOMEM;
    }
    for (size_t i = 0; updates.items && i < updates.changes.count; i++)
        origin_put(updates.origins, updates.items[i].origin);
    changes_free(fs, &updates.changes);
    free(updates.items);
    free(updates.buffer);
    return rc;
}
