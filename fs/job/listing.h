/* Changes as the commands list them, and the paths that limit those commands. */
#pragma once

#include "base/array.h"
#include "fs/control/client_workspace.h"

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

/*
 * These fill a zeroed listing, which needs listing_free() even after a failure. paths is as for
 * control_limit(). An apply lists what it has written, or else its obstacles.
 */
int listing_diff(struct listing *listing, struct control *control, const char *snapshot,
                 const GString *paths, struct error *error);
int listing_apply(struct listing *listing, struct control *control, const GString *paths,
                  unsigned flags, struct error *error);
void listing_free(struct listing *listing);

/* One line for each change, on stdout. */
void listing_print(const struct listing *listing);

/* A few lines on stderr, with an added or removed directory as one. */
void listing_print_summary(const struct listing *listing);

/* If the listing is of an apply's obstacles, names them all on stderr and returns true. */
bool listing_print_obstacles(const struct listing *listing);

bool listing_has_obstacles(const struct listing *listing);
