/* rcufs diff */
#include <errno.h>
#include <stdio.h>

#include "base/text.h"
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/snapshot/diff.h"

static bool is_plain(const char *path)
{
    for (size_t width; *path; path += width)
        if (!(width = text_printable(path)) || *path == '"' || *path == '\\')
            return false;
    return true;
}

/* A path that could be misread is quoted and escaped as a C string, as git does. */
static void print_line(const char *change)
{
    g_autofree char *escaped = is_plain(change + 1) ? NULL : g_strescape(change + 1, NULL);
    if (escaped)
        printf("%c \"%s\"\n", *change, escaped);
    else
        printf("%c %s\n", *change, change + 1);
}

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

static int print_changes(const GString *coded, bool json, struct error *error)
{
    struct array changes = {0};
    struct array order = {0};
    int rc = diff_expand(coded->str, coded->len, &changes);
    if (!rc)
        rc = diff_sort(&changes, &order);
    const char *const *const sorted = order.items;
    if (!rc && json)
        print_json(sorted, order.count);
    for (size_t i = 0; !rc && !json && i < order.count; i++)
        print_line(sorted[i]);
    array_free(&order);
    array_free(&changes);
    return rc ? error_system(error, rc, "cannot sort the changes") : 0;
}

static int diff_main(struct arguments *arguments, struct error *error)
{
    struct control *control;
    g_autoptr(GString) changes = g_string_new("");
    const struct control_request request = {COMMAND_DIFF, .doing = "compare with",
                                            .output = changes};
    int rc = control_open(arguments->operands[0], &control, error);
    if (rc == 0) {
        rc = control_snapshot(control, request, arguments->operands[1], error);
        control_close(control);
    }
    if (rc == 0)
        rc = print_changes(changes, flag_given(arguments, "json"), error);

    if (!flag_given(arguments, "exit-code"))
        return rc;
    return message_status(rc, error) ? STATUS_USAGE : changes->len > 0;
}

static const struct flag flags[] = {
    {"json", .help = "print one line of JSON"},
    {"exit-code", .help = "exit 1 if anything differs, and 2 on failure"},
    {0},
};

const struct command command_diff = {
    .name = "diff",
    .synopsis = "diff [--json] [--exit-code] DIR NAME",
    .purpose = "List what has been added (A), modified (M) and deleted (D) since a snapshot",
    .flags = flags,
    .least = 2,
    .most = 2,
    .main = diff_main,
};
