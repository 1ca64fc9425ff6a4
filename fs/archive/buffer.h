/* Growing bytes, always followed by a NUL. Starts zeroed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *bytes;
    size_t length, capacity;
    bool failed; /* an allocation failed, and the contents are incomplete for good */
};

void buffer_add(struct buffer *buffer, const void *bytes, size_t length);
void buffer_add_text(struct buffer *buffer, const char *text);

/* Keeps the first length bytes. */
void buffer_cut(struct buffer *buffer, size_t length);

void buffer_free(struct buffer *buffer);
