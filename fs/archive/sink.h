/* Where bytes go that do not go to a descriptor. */
#pragma once

#include <stddef.h>

struct sink {
    int (*write)(void *context, const void *bytes, size_t length); /* all of them, or fails */
    void *context;
};
