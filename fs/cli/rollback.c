/* rcufs rollback */
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/job/listing.h"

static int rollback_main(struct arguments *arguments, struct error *error)
{
    char *const *const operands = arguments->operands;
    g_autoptr(GString) paths = g_string_new("");
    struct control_request request = {operands[2] ? COMMAND_ROLLBACK_PATHS : COMMAND_ROLLBACK,
                                      .doing = "roll back to"};
    int rc = control_open(operands[0], &arguments->control, error);
    rc = rc ?: listing_parse_paths(operands[0], (const char *const *)operands + 2, paths, error);
    control_limit(&request, paths);
    return rc ?: control_snapshot(arguments->control, request, operands[1], error);
}

const struct command command_rollback = {
    .name = "rollback",
    .synopsis = "rollback DIR NAME [PATH...]",
    .purpose = "Return a directory to a snapshot, which stays for next time",
    .details = "With PATHs, only those return. Each starts at DIR, unless it is absolute.\n",
    .least = 2,
    .most = INT_MAX,
    .main = rollback_main,
};
