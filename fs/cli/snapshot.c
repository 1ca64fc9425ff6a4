/* rcufs snapshot */
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/control/client_tree.h"

static int list(struct control *control, struct error *error)
{
    g_autoptr(GString) names = g_string_new("");
    const struct control_request request = {COMMAND_LIST, .doing = "list the snapshots",
                                            .output = names};
    const int rc = control_ask(control, &request, error);
    for (size_t at = 0; !rc && at < names->len; at += strlen(names->str + at) + 1)
        puts(names->str + at);
    return rc;
}

static int snapshot_main(struct arguments *arguments, struct error *error)
{
    const bool listing = flag_given(arguments, "list");
    const bool deleting = flag_given(arguments, "delete");
    const bool replacing = flag_given(arguments, "replace");
    const char *const name = arguments->operands[1];
    if (listing && (deleting || replacing || name))
        return command_misused(arguments, "--list takes the directory alone");
    if (deleting && replacing)
        return command_misused(arguments, "give --delete or --replace, not both");
    if (!listing && !name)
        return command_misused(arguments, "the snapshot's name is missing");

    const int rc = control_open(arguments->operands[0], &arguments->control, error);
    if (rc < 0)
        return rc;
    if (listing)
        return list(arguments->control, error);
    const struct control_request request = {deleting ? COMMAND_DELETE : COMMAND_SNAPSHOT,
                                            {replacing},
                                            .doing = deleting ? "delete" : "take"};
    return control_snapshot(arguments->control, request, name, error);
}

static const struct flag flags[] = {
    {"replace", .help = "take the place of a snapshot of that name"},
    {"delete", .help = "delete the snapshot"},
    {"list", .help = "list the snapshots, oldest first"},
    {0},
};

const struct command command_snapshot = {
    .name = "snapshot",
    .synopsis = "snapshot [--replace | --delete] DIR NAME | --list DIR",
    .purpose = "Take, delete or list named snapshots of a directory",
    .flags = flags,
    .least = 1,
    .most = 2,
    .main = snapshot_main,
};
