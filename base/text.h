/* Tests on text. They allocate nothing. */
#pragma once

#include <string.h>

/* The length of the UTF-8 character that starts text; 0 if it is invalid or a control. */
size_t text_printable(const char *text);

#define text_begins(text, prefix) (!strncmp(text, prefix, strlen(prefix)))
