/* A line on the terminal for work that takes long. It shows only if stderr is a terminal. */
#pragma once

#include "fs/archive/progress.h"

struct progress_line {
    struct meter meter;
    const char *verb;
    int64_t start; /* microseconds */
    bool shown;
    bool cancellable; /* a blocked, pending ending signal stops the work; the caller sets it */
};

/* Returns a meter that shows a count of bytes after the verb. */
const struct meter *progress_begin(struct progress_line *line, const char *verb);

/* Replaces the text of the line. */
void progress_show(struct progress_line *line, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Erases the line. */
void progress_end(struct progress_line *line);
