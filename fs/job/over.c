#include "fs/job/over.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/subpath.h"
#include "fs/control/client_workspace.h"
#include "fs/job/listing.h"
#include "fs/job/message.h"
#include "fs/mount/path.h"
#include "fs/mount/rescue.h"
#include "fs/snapshot/scope.h"
#include "fs/workspace/workspace.h"

static bool is_within(const char *directory, const char *top)
{
    char resolved[PATH_MAX];
    return !path_resolve_missing(directory, resolved) && path_within(resolved, top);
}

int over_move_tmpdir(const char *path, struct error *error)
{
    static const char *const others[] = {"/tmp", "/var/tmp", "/dev/shm"};
    const char *const own = getenv("TMPDIR");
    if (!is_within(own && *own ? own : "/tmp", path))
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        if (!is_within(others[i], path) && !access(others[i], W_OK | X_OK))
            return setenv("TMPDIR", others[i], 1)
                       ? error_system(error, -errno, "cannot set the environment")
                       : 0;
    return error_set(error, -ENOENT, "set TMPDIR to a writable directory outside %s",
                     error_quote(path).text);
}

/* Returns how many changes there are, or an error. */
static ssize_t sum_up(struct control *control)
{
    AUTO(listing_free) struct listing listing = {0};
    struct error error;
    const int rc = listing_diff(&listing, control, WORKSPACE_SNAPSHOT, NULL, &error);
    if (message_status(rc, &error))
        return rc;
    message_print("the job changed %s in %s%s", listing.count ? "these" : "nothing",
                  error_quote(control->path).text, listing.count ? ":" : "");
    listing_print_summary(&listing);
    return (ssize_t)listing.count;
}

/* Returns how many paths it has written, or an error after saying why. */
static ssize_t write_back(struct control *control, const GString *paths)
{
    AUTO(listing_free) struct listing listing = {0};
    struct error error;
    const int rc = listing_apply(&listing, control, paths, APPLY_IF_PRESENT, &error);
    if (message_status(rc, &error))
        return rc;
    return listing_print_obstacles(&listing) ? -EEXIST : (ssize_t)listing.count;
}

struct salvage {
    struct control *control;
    const GString *paths;
};

static int write_archive(void *context, int fd, enum compression compression, struct error *error)
{
    (void)compression;
    struct salvage *const salvage = context;
    return control_salvage(salvage->control, salvage->paths, fd, error);
}

static void salvage_changes(struct control *control, const GString *paths)
{
    char archive[PATH_MAX];
    struct error error;
    if (rescue_keep("changes.tar", control->path, write_archive, &(struct salvage){control, paths},
                    archive, &error))
        message_print("the changes were not applied, and are lost: %s", error.text);
    else
        message_print("the changes were not applied; they are saved in %s",
                      error_quote(archive).text);
}

/*
 * The paths go together, since a file may have moved from one to another. If that fails, each is
 * tried by itself, so that a conflict at one does not hold up another. Returns whether the disk now
 * has every change in them.
 */
static bool keep_all(struct control *control, const GString *kept)
{
    const struct scope scope = {kept->str, kept->len};
    AUTO(listing_free) struct listing listing = {0};
    struct error error;
    const bool together = kept->len &&
                          !listing_apply(&listing, control, kept, APPLY_IF_PRESENT, &error) &&
                          !listing_has_obstacles(&listing);
    bool whole = true;
    for (const char *path = NULL; (path = scope_next(scope, path));) {
        g_autoptr(GString) one = g_string_new_len(path, (gssize)strlen(path) + 1);
        ssize_t written = together ? 0 : write_back(control, one);
        for (size_t i = 0; together && i < listing.count; i++)
            written += scope_path_covers(path, listing.changes[i] + 1);
        if (written >= 0)
            message_print(written ? "kept %s" : "nothing to keep in %s",
                          error_quote(*path ? path : ".").text);
        whole &= written >= 0;
    }
    return whole;
}

bool over_finish(struct control *control, const GString *kept, bool all)
{
    const ssize_t count = sum_up(control);
    if (all && write_back(control, NULL) >= 0) {
        if (count)
            message_print("applied");
        return true;
    }
    const bool whole = keep_all(control, kept) && !all;
    if (!whole)
        salvage_changes(control, all ? NULL : kept);
    else if (count)
        message_print(kept->len ? "discarded any other change" : "discarded");
    return whole;
}
