/* Changes as the commands list them, and the paths that limit those commands. */
#pragma once

#include <glib.h>

#include "base/array.h"
#include "base/error.h"

/*
 * Appends each of paths, which ends with NULL, to out as a struct scope has it. A path starts at
 * top, as it does in a listing, unless it is absolute. One that leaves top is an error.
 */
int listing_parse_paths(const char *top, const char *const *paths, GString *out,
                        struct error *error);

struct listing {
    const char *const *changes; /* sorted by path; each is a tag and then the path */
    size_t count;
    struct array text, order;
};

/* Decodes the daemon's list, less what paths, if given, leaves out. listing_free() follows. */
int listing_decode(struct listing *listing, const GString *coded, const GString *paths,
                   struct error *error);
void listing_free(struct listing *listing);

/* For g_free(). A path that could be misread is quoted and escaped as a C string, as git does. */
char *listing_quote(const char *path);

/* One line for each change, on stdout. */
void listing_print(const struct listing *listing);

/* A few lines on stderr, with an added or removed directory as one. */
void listing_print_summary(const struct listing *listing);

/* If the listing is of an apply's obstacles, names them all on stderr and returns true. */
bool listing_print_obstacles(const struct listing *listing);

bool listing_has_obstacles(const struct listing *listing);
