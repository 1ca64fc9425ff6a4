/* A growing array whose allocations can fail, which GLib's cannot. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/cleanup.h"

/* All zero is empty. */
struct array {
    union {
        void *items;
        char *bytes;
    };
    size_t capacity, count;
    bool failed; /* an append failed, so the bytes are incomplete for good */
};

/* Appends count zeroed items of size bytes and returns the first, or NULL. Items may move. */
void *array_grow(struct array *array, size_t size, size_t count);

/* Appends a copy of one item. Returns 0 or -ENOMEM. */
int array_push(struct array *array, const void *item, size_t size);

/* Leaves it empty. */
void array_free(struct array *array);

/*
 * For an array of bytes, which these keep followed by a NUL. They return 0 or -ENOMEM. Once one
 * append has failed so do the rest, so a series of them needs one check.
 */
int array_append(struct array *array, const void *bytes, size_t length);
int array_append_text(struct array *array, const char *text);

/* Keeps the first length bytes. */
void array_cut(struct array *array, size_t length);
