/* rcufs apply */
#include <errno.h>

#include "fs/cli/command.h"
#include "fs/control/client_workspace.h"
#include "fs/job/listing.h"
#include "fs/job/mounted.h"
#include "fs/workspace/obstacle.h"

static int refuse(const struct listing *obstacles, struct error *error)
{
    bool forceable = true;
    for (size_t i = 0; i < obstacles->count; i++)
        forceable &= *obstacles->changes[i] == OBSTACLE_CONFLICT;
    return error_set(error, -EEXIST, "nothing was written; roll those paths back or name others%s",
                     forceable ? ", or overwrite them with --force" : "");
}

static int apply_main(struct arguments *arguments, struct error *error)
{
    g_autoptr(GString) paths = g_string_new("");
    const unsigned flags = (flag_given(arguments, "dry-run") ? APPLY_DRY_RUN : 0U) |
                           (flag_given(arguments, "force") ? APPLY_FORCE : 0U);
    char *const *const operands = arguments->operands;
    AUTO(listing_free) struct listing listing = {0};
    int rc = mounted_open(operands[0], &arguments->control, error);
    rc = rc ?: listing_parse_paths(operands[0], (const char *const *)operands + 1, paths, error);
    rc = rc ?: listing_apply(&listing, arguments->control, paths, flags, error);
    if (!rc && listing_print_obstacles(&listing))
        rc = refuse(&listing, error);
    else if (!rc)
        listing_print(&listing);
    return rc;
}

static const struct flag flags[] = {
    {"dry-run", .help = "list what would be written, or the conflicts, and write nothing"},
    {"force", .help = "overwrite paths that have changed on the disk too"},
    {0},
};

const struct command command_apply = {
    .name = "apply",
    .synopsis = "apply [--dry-run] [--force] MOUNTPOINT [PATH...]",
    .purpose = "Write a workspace's changes to its base directory",
    .details = "Each PATH starts at MOUNTPOINT, unless it is absolute.\n",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .main = apply_main,
};
