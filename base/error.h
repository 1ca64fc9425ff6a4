/* A failure's cause in words, for whoever asked. Allocates nothing. */
#pragma once

#include <stdbool.h>

struct error {
    char text[1024];
};

/* Formats the cause into error, which may be NULL. Returns code, a negative errno. */
#define error_set(error, code, ...) error_format(error, code, false, __VA_ARGS__)
/* As error_set(), followed by ": " and the text of code. */
#define error_system(error, code, ...) error_format(error, code, true, __VA_ARGS__)
int error_format(struct error *error, int code, bool with_code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

struct quoted {
    char text[400];
};

/*
 * A user's text in single quotes, safe for a terminal: control characters and bytes that are not
 * UTF-8 are escaped, and long text loses its middle. Use as error_quote(name).text in an argument.
 */
struct quoted error_quote(const char *text);
