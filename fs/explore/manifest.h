/* The names and contents of a tree, to compare it with the same tree at another time. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

struct entry {
    struct stat attributes;
    uint64_t digest; /* of a file's bytes or a symlink's target */
};

/* Returns false if top has nothing at that path. A file that cannot be read counts as zeros. */
bool entry_read(const char *top, const char *path, struct entry *entry);

/* Type and contents. Either may be NULL, for nothing. */
bool entry_equals(const struct entry *one, const struct entry *other);

/*
 * Replaces *out with a table from each path below top to its entry. Unless earlier is NULL, a file
 * is not read again if it has the same inode and times there, and its number is not in changed.
 */
int manifest_read(const char *top, GHashTable *earlier, GHashTable *changed, GHashTable **out,
                  struct error *error);
