#include "fs/options/host.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fs/options/mounts.h"

#define LINE_BYTES (PATH_MAX + 256)

bool host_line(const char *path, const char *prefix, char *out, size_t size)
{
    FILE *const file = fopen(path, "re");
    if (!file)
        return false;

    const size_t skip = strlen(prefix);
    char line[LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, prefix, skip) == 0;
    (void)fclose(file);
    if (found)
        (void)snprintf(out, size, "%.*s", (int)strcspn(line + skip, "\n"), line + skip);
    return found;
}

static bool parse_number(const char *text, int base, uint64_t *out)
{
    char *end;
    *out = strtoull(text, &end, base);
    return end != text;
}

bool host_number(const char *path, const char *prefix, int base, uint64_t *out)
{
    char text[32];
    return host_line(path, prefix, text, sizeof text) && parse_number(text, base, out);
}

bool host_maps_id(const char *map, uint32_t id)
{
    FILE *const file = fopen(map, "re");
    if (!file)
        return true;

    char line[64];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        char *rest;
        const uint64_t first = strtoull(line, &rest, 10);
        (void)strtoull(rest, &rest, 10); /* the same id outside */
        found = id >= first && id - first < strtoull(rest, NULL, 10);
    }
    (void)fclose(file);
    return found;
}

bool host_find_id(const char *database, const char *name, uint64_t *out)
{
    char prefix[LOGIN_NAME_MAX + 2];
    char rest[256];
    if (snprintf(prefix, sizeof prefix, "%s:", name) >= (int)sizeof prefix ||
        !host_line(database, prefix, rest, sizeof rest))
        return false;
    const char *const password_end = strchr(rest, ':');
    return password_end && parse_number(password_end + 1, 10, out);
}

static bool list_has(const char *list, const char *word)
{
    const size_t length = strlen(word);
    for (const char *at = list; (at = strstr(at, word)); at += length) {
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
            return true;
    }
    return false;
}

struct search {
    const char *group; /* the process's cgroup in one hierarchy */
    bool unified;      /* which is cgroup v2's */
    uint64_t limit;
};

static void apply_limit(struct search *search, const char *directory, const char *file,
                        const char *key)
{
    char path[LINE_BYTES];
    uint64_t limit;
    if (snprintf(path, sizeof path, "%s/%s", directory, file) < (int)sizeof path &&
        host_number(path, key, 10, &limit) && limit > 0 && limit < search->limit)
        search->limit = limit;
}

/* Applies the limits from the process's cgroup up to the top of one mount of its hierarchy. */
static bool climb_mount(void *context, const struct mounts_entry *entry)
{
    struct search *const search = context;
    if (search->unified ? strcmp(entry->type, "cgroup2") != 0
                        : strcmp(entry->type, "cgroup") != 0 || !list_has(entry->options, "memory"))
        return false;

    /* A container is often shown only a subtree. */
    const size_t hidden = strcmp(entry->root, "/") == 0 ? 0 : strlen(entry->root);
    if (strncmp(search->group, entry->root, hidden) != 0 ||
        (search->group[hidden] != '/' && search->group[hidden] != '\0'))
        return false;

    char directory[PATH_MAX];
    if (snprintf(directory, sizeof directory, "%s%s", entry->path, search->group + hidden) >=
        (int)sizeof directory)
        return false;
    for (;;) {
        if (search->unified) {
            apply_limit(search, directory, "memory.max", "");
        } else {
            apply_limit(search, directory, "memory.limit_in_bytes", "");
            /* This one covers the ancestors that are out of sight. */
            apply_limit(search, directory, "memory.stat", "hierarchical_memory_limit ");
        }
        char *const slash = strrchr(directory + strlen(entry->path), '/');
        if (!slash)
            return false;
        *slash = '\0';
    }
}

uint64_t host_memory(void)
{
    struct search search = {
        .limit = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    FILE *const groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return search.limit;

    char line[LINE_BYTES];
    while (fgets(line, sizeof line, groups)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        const char *const controllers = strsep(&rest, ":");
        search.group = strsep(&rest, "\n");
        if (!search.group)
            continue;
        search.unified = *controllers == '\0';
        if (search.unified || list_has(controllers, "memory"))
            (void)mounts_each(climb_mount, &search);
    }
    (void)fclose(groups);
    return search.limit;
}
