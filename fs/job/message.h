/* What the command says on stderr, and its exit status. */
#pragma once

#include "base/error.h"

enum {
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_RUN_FAILED = 125, /* this and the next two are as in env(1) */
    STATUS_CANNOT_EXECUTE = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128, /* plus the signal, as in a shell */
};

/* One line, after "rcufs: ". */
void message_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, after "warning: ". */
void message_warn(const char *text);

/* The exit status for rc, after printing error if rc is negative. */
int message_status(int rc, const struct error *error);
