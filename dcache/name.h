/* One path component, borrowed and not necessarily NUL-terminated. */
#pragma once

#include <stddef.h>
#include <string.h>

#define NAME_LENGTH_MAX 255

struct name {
    const char *bytes;
    size_t length;
};

static inline struct name name_of(const char *text)
{
    return (struct name){text, strlen(text)};
}
