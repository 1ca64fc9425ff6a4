/* Testing and formatting text. Nothing here allocates. */
#pragma once

#include <string.h>

/* The length of the UTF-8 character that starts text; 0 if it is invalid or a control. */
size_t text_printable(const char *text);

#define text_begins(text, prefix) (!strncmp(text, prefix, strlen(prefix)))

struct formatted {
    char text[512];
};

/* sprintf() for short text, which is cut to fit. Use as text_format(...).text in an argument. */
struct formatted text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
