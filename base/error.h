/* A failure's cause in words, for whoever asked. Allocates nothing. */
#pragma once

#include <stddef.h>

struct error {
    char text[1024];
};

/* Formats the cause into error, which may be NULL. Returns code, a negative errno. */
int error_set(struct error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* As error_set(), followed by ": " and the text of code. */
int error_system(struct error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

struct quoted {
    char text[400];
};

/*
 * A user's text in single quotes, safe for a terminal: control characters and bytes that are not
 * UTF-8 are escaped, and long text loses its middle. Use as error_quote(name).text in an argument.
 */
struct quoted error_quote(const char *text);
