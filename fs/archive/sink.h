/* A callback that takes a stream of bytes, such as the control channel in place of a file. */
#pragma once

#include <stddef.h>

struct sink {
    int (*write)(void *context, const void *bytes, size_t length); /* all of them, or fails */
    void *context;
};
