/* What the command says on stderr. */
#pragma once

#include "base/error.h"

/* One line, after "rcufs: ". */
void message_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The exit status for rc, after printing error if rc is negative. */
int message_status(int rc, const struct error *error);
