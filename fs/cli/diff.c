/* rcufs diff */
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/job/json.h"
#include "fs/job/listing.h"

static void print_json(const char *const *changes, size_t count)
{
    g_autoptr(GString) json = g_string_new("{\"changes\": [");
    for (size_t i = 0; i < count; i++) {
        json_append_comma(json);
        g_string_append_printf(json, "{\"status\": \"%c\"", *changes[i]);
        json_append_text(json_append_key(json, "path"), changes[i] + 1);
        g_string_append_c(json, '}');
    }
    printf("%s]}\n", json->str);
}

static int diff_main(struct arguments *arguments, struct error *error)
{
    char *const *const operands = arguments->operands;
    g_autoptr(GString) paths = g_string_new("");
    AUTO(listing_free) struct listing listing = {0};
    int rc = control_open(operands[0], &arguments->control, error);
    rc = rc ?: listing_parse_paths(operands[0], (const char *const *)operands + 2, paths, error);
    rc = rc ?: listing_diff(&listing, arguments->control, operands[1], paths, error);
    if (!rc && flag_given(arguments, "json"))
        print_json(listing.changes, listing.count);
    else if (!rc)
        listing_print(&listing);

    if (!flag_given(arguments, "exit-code"))
        return rc;
    return message_status(rc, error) ? STATUS_USAGE : listing.count > 0;
}

static const struct flag flags[] = {
    {"json", .help = "print one line of JSON"},
    {"exit-code", .help = "exit 1 if anything differs, and 2 on failure"},
    {0},
};

const struct command command_diff = {
    .name = "diff",
    .synopsis = "diff [--json] [--exit-code] DIR NAME [PATH...]",
    .purpose = "List what has been added (A), modified (M) and deleted (D) since a snapshot",
    .details = "Each PATH starts at DIR, unless it is absolute.\n",
    .flags = flags,
    .least = 2,
    .most = INT_MAX,
    .main = diff_main,
};
