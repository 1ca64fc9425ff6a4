/* rcufs snapshot */
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/cli/message.h"
#include "fs/cli/mounted.h"

static void print_name(void *context, const char *name)
{
    (void)context;
    puts(name);
}

static int snapshot_main(struct arguments *arguments)
{
    const bool listing = arguments->flags & FLAG_LIST;
    const bool deleting = arguments->flags & FLAG_DELETE;
    const char *const name = arguments->operands[1];
    if (listing && (deleting || name))
        return command_misused(&command_snapshot, "--list takes the mount point alone");
    if (!listing && !name)
        return command_misused(&command_snapshot, "the snapshot's name is missing");

    struct error error;
    struct control *control;
    int rc = mounted_open(arguments->operands[0], &control, &error);
    if (rc < 0)
        return message_status(rc, &error);

    if (listing)
        rc = control_snapshot_list(control, print_name, NULL, &error);
    else if (deleting)
        rc = control_snapshot_delete(control, name, &error);
    else
        rc = control_snapshot(control, name, &error);
    control_close(control);
    return message_status(rc, &error);
}

const struct command command_snapshot = {
    .name = "snapshot",
    .synopsis = "snapshot [--delete] MOUNTPOINT NAME | --list MOUNTPOINT",
    .purpose = "Take, delete or list named snapshots of a mount",
    .flags = FLAG_DELETE | FLAG_LIST,
    .least = 1,
    .most = 2,
    .main = snapshot_main,
};
