#include "fs/job/listing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/subpath.h"
#include "base/text.h"
#include "fs/control/client_tree.h"
#include "fs/job/message.h"
#include "fs/mount/path.h"
#include "fs/snapshot/diff.h"
#include "fs/snapshot/scope.h"
#include "fs/workspace/obstacle.h"

#define SUMMARY_LINES 10

/* For g_free(). An absolute path may reach top by a symlink; its own last one is not followed. */
static char *locate(const char *path, const char *top)
{
    g_autofree char *plain = g_canonicalize_filename(path, top);
    if (path_within(plain, top) || *path != '/')
        return g_steal_pointer(&plain);
    char resolved[PATH_MAX];
    if (!path_resolve(plain, resolved) && !strcmp(resolved, top))
        return g_strdup(top);
    g_autofree char *parent = g_path_get_dirname(plain);
    g_autofree char *name = g_path_get_basename(plain);
    return g_build_filename(path_resolve_missing(parent, resolved) ? parent : resolved, name, NULL);
}

int listing_parse_paths(const char *top, const char *const *paths, GString *out,
                        struct error *error)
{
    char resolved[PATH_MAX];
    const int rc = *paths ? path_resolve(top, resolved) : 0;
    if (rc)
        return error_system(error, rc, "cannot find %s", error_quote(top).text);
    for (; *paths; paths++) {
        if (!**paths)
            return error_set(error, -EINVAL, "a path is empty; for everything, give .");
        g_autofree char *whole = locate(*paths, resolved);
        const char *inner = path_within(whole, resolved);
        if (!inner)
            return error_set(error, -EINVAL, "%s is outside %s", error_quote(*paths).text,
                             error_quote(top).text);
        inner += *inner == '/';
        g_string_append_len(out, inner, (gssize)strlen(inner) + 1);
    }
    return 0;
}

/* Decodes the daemon's list, less what paths, if given, leaves out. */
static int decode(struct listing *listing, const GString *coded, const GString *paths,
                  struct error *error)
{
    int rc = diff_expand(coded->str, coded->len, &listing->text);
    if (rc || (rc = diff_sort(&listing->text, &listing->order)))
        return error_system(error, rc, "cannot sort the changes");

    const char **const changes = listing->order.items;
    const struct scope scope = {paths ? paths->str : NULL, paths ? paths->len : 0};
    for (size_t i = 0; i < listing->order.count; i++)
        if (scope_covers(scope, changes[i] + 1))
            changes[listing->count++] = changes[i];
    listing->changes = changes;
    return 0;
}

int listing_diff(struct listing *listing, struct control *control, const char *snapshot,
                 const GString *paths, struct error *error)
{
    g_autoptr(GString) coded = g_string_new("");
    struct control_request request = {paths && paths->len ? COMMAND_DIFF_PATHS : COMMAND_DIFF,
                                      .doing = "compare with", .output = coded};
    control_limit(&request, paths);
    return control_snapshot(control, request, snapshot, error)
               ?: decode(listing, coded, paths, error);
}

int listing_apply(struct listing *listing, struct control *control, const GString *paths,
                  unsigned flags, struct error *error)
{
    g_autoptr(GString) coded = g_string_new("");
    return control_apply(control, paths, flags, coded, error)
               ?: decode(listing, coded, NULL, error);
}

void listing_free(struct listing *listing)
{
    array_free(&listing->order);
    array_free(&listing->text);
}

static bool is_plain(const char *path)
{
    for (size_t width; *path; path += width)
        if (!(width = text_printable(path)) || *path == '"' || *path == '\\')
            return false;
    return true;
}

/* For g_free(). A path that could be misread is quoted and escaped as a C string, as git does. */
static char *quote(const char *path)
{
    if (is_plain(path))
        return g_strdup(path);
    g_autofree char *escaped = g_strescape(path, NULL);
    return g_strdup_printf("\"%s\"", escaped);
}

void listing_print(const struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        g_autofree char *path = quote(listing->changes[i] + 1);
        printf("%c %s\n", *listing->changes[i], path);
    }
}

struct line {
    const char *change;
    size_t inside; /* how many more changes it stands for */
};

/* A directory sorts before what is in it, though not always just before. */
static size_t fold(const struct listing *listing, struct line *lines)
{
    g_autoptr(GHashTable) holders = g_hash_table_new(g_str_hash, g_str_equal);
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const char *const change = listing->changes[i];
        const char *const slash = strrchr(change, '/');
        g_autofree char *parent = slash ? g_strndup(change, (size_t)(slash - change)) : NULL;
        struct line *line = parent && *change != 'M' ? g_hash_table_lookup(holders, parent) : NULL;
        if (line)
            line->inside++;
        else
            *(line = &lines[count++]) = (struct line){change, 0};
        g_hash_table_insert(holders, (char *)change, line);
    }
    return count;
}

void listing_print_summary(const struct listing *listing)
{
    g_autofree struct line *lines = g_new(struct line, listing->count);
    const size_t count = fold(listing, lines);
    size_t rest[3] = {0};
    for (size_t i = 0; i < count; i++) {
        const char status = *lines[i].change;
        if (i >= SUMMARY_LINES) {
            rest[status == 'A' ? 0 : status == 'M' ? 1 : 2] += 1 + lines[i].inside;
            continue;
        }
        g_autofree char *path = quote(lines[i].change + 1);
        if (lines[i].inside)
            message_print("  %c %s/ (%zu inside)", status, path, lines[i].inside);
        else
            message_print("  %c %s", status, path);
    }
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the analyser does not know g_autofree
    if (count > SUMMARY_LINES)
        message_print("  and more: %zu added, %zu modified, %zu deleted", rest[0], rest[1],
                      rest[2]);
}

/* What each tag of an obstacle means. The tag of a change has no entry. */
static const char *const obstacles[UCHAR_MAX + 1] = {
    [OBSTACLE_CONFLICT] = "has changed on the disk too",
    [OBSTACLE_SOURCE] = "needs bytes of a file that has changed on the disk, or cannot be read",
    [OBSTACLE_OCCUPIED] = "is a directory on the disk, with files that the workspace has never had",
    [OBSTACLE_ALIAS] =
        ("is the same on the disk as a path that is to be removed; if only the case of its "
         "name has changed, apply by way of a third name"),
    [OBSTACLE_NEEDED] =
        "has moved or been copied to a path that is not being applied; apply both at once",
    [OBSTACLE_UNPINNED] =
        ("has bytes that a snapshot or a file in the workspace still needs, and the daemon may "
         "hold no more files open (ulimit -Hn); with --force, reading those gives EIO"),
    [OBSTACLE_ACL] = "has an ACL with a user or group that the job cannot see, which would be lost",
    [OBSTACLE_DENIED] = "may not be changed on the disk",
    [OBSTACLE_DAMAGED] = "has lost data that was written through mmap",
};

bool listing_has_obstacles(const struct listing *listing)
{
    return listing->count && obstacles[(unsigned char)*listing->changes[0]];
}

bool listing_print_obstacles(const struct listing *listing)
{
    if (!listing_has_obstacles(listing))
        return false;
    for (size_t i = 0; i < listing->count; i++) {
        g_autofree char *path = quote(listing->changes[i] + 1);
        message_print("%s: %s", path, obstacles[(unsigned char)*listing->changes[i]]);
    }
    return true;
}
