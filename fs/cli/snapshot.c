/* rcufs snapshot */
#include <glib.h>
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int list(struct control *control, struct error *error)
{
    struct control_texts names;
    const int rc = control_snapshot_list(control, &names, error);
    for (size_t at = 0; at < names.size; at += strlen(names.bytes + at) + 1)
        puts(names.bytes + at);
    g_free(names.bytes);
    return rc;
}

static int snapshot_main(struct arguments *arguments)
{
    const bool listing = arguments->flags & FLAG_LIST;
    const bool deleting = arguments->flags & FLAG_DELETE;
    const bool replacing = arguments->flags & FLAG_REPLACE;
    const char *const name = arguments->operands[1];
    if (listing && (deleting || replacing || name))
        return command_misused(&command_snapshot, "--list takes the directory alone");
    if (deleting && replacing)
        return command_misused(&command_snapshot, "give --delete or --replace, not both");
    if (!listing && !name)
        return command_misused(&command_snapshot, "the snapshot's name is missing");

    struct error error;
    struct control *control;
    int rc = control_open(arguments->operands[0], &control, &error);
    if (rc < 0)
        return message_status(rc, &error);

    if (listing)
        rc = list(control, &error);
    else if (deleting)
        rc = control_snapshot_delete(control, name, &error);
    else
        rc = control_snapshot(control, name, replacing, &error);
    control_close(control);
    return message_status(rc, &error);
}

const struct command command_snapshot = {
    .name = "snapshot",
    .synopsis = "snapshot [--replace | --delete] DIR NAME | --list DIR",
    .purpose = "Take, delete or list named snapshots of a directory",
    .flags = FLAG_REPLACE | FLAG_DELETE | FLAG_LIST,
    .least = 1,
    .most = 2,
    .main = snapshot_main,
};
