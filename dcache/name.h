/* One path component, borrowed and not necessarily NUL-terminated. */
#pragma once

#include <stdbool.h>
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

/* Whether an entry could have it: not empty, ".", "..", and without a slash. */
static inline bool name_is_component(struct name name)
{
    return !memchr(name.bytes, '/', name.length) &&
           (name.length > 2 || memcmp(name.bytes, "..", name.length) != 0);
}
