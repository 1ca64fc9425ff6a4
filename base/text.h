/* Telling text that is safe to print from other bytes. */
#pragma once

#include <stddef.h>

/* The length of the UTF-8 character that starts text; 0 if it is invalid or a control. */
size_t text_printable(const char *text);
