/* rcufs diff */
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/job/listing.h"

/* A byte that is not UTF-8 becomes a lone surrogate, as in Python's os.fsdecode(). */
static void print_json_text(const char *text)
{
    while (*text) {
        const gunichar character = g_utf8_get_char_validated(text, -1);
        const bool valid = g_unichar_validate(character);
        const int width = valid ? g_unichar_to_utf8(character, NULL) : 1;
        if (!valid)
            printf("\\udc%02x", (unsigned char)*text);
        else if (g_unichar_iscntrl(character) || character == '"' || character == '\\')
            printf("\\u%04x", character);
        else
            printf("%.*s", width, text);
        text += width;
    }
}

static void print_json(const char *const *changes, size_t count)
{
    printf("{\"changes\": [");
    for (size_t i = 0; i < count; i++) {
        printf("%s{\"status\": \"%c\", \"path\": \"", i ? ", " : "", *changes[i]);
        print_json_text(changes[i] + 1);
        printf("\"}");
    }
    puts("]}");
}

static int diff_main(struct arguments *arguments, struct error *error)
{
    char *const *const operands = arguments->operands;
    g_autoptr(GString) paths = g_string_new("");
    g_autoptr(GString) coded = g_string_new("");
    struct control_request request = {operands[2] ? COMMAND_DIFF_PATHS : COMMAND_DIFF,
                                      .doing = "compare with", .output = coded};
    struct listing listing = {0};
    int rc = command_open(arguments, control_open, error);
    rc = rc ?: listing_parse_paths(operands[0], (const char *const *)operands + 2, paths, error);
    control_limit(&request, paths);
    rc = rc ?: control_snapshot(arguments->control, request, operands[1], error);
    rc = rc ?: listing_decode(&listing, coded, paths, error);
    if (!rc && flag_given(arguments, "json"))
        print_json(listing.changes, listing.count);
    else if (!rc)
        listing_print(&listing);
    listing_free(&listing);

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
