/*
 * A list of paths with front coding: each is stored without the bytes that it shares with the one
 * before. So the paths of a walk take about as much as their last components, however deep they
 * are.
 */
#pragma once

#include "base/array.h"

/* All zero is empty. */
struct path_list {
    struct array coded;
    struct array last; /* the latest path */
};

/* tag is one byte that comes back with the path. Returns 0 or -ENOMEM. */
int path_list_add(struct path_list *list, char tag, const char *path);
void path_list_free(struct path_list *list);

/* Returns 0 to go on. */
typedef int path_visitor(void *context, char tag, const char *path);

/* Returns 0, the visitor's error, -ENOMEM, or -EPROTO if coded is not a valid list. */
int path_list_each(const char *coded, size_t size, path_visitor *visit, void *context);
