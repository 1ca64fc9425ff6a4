/* A line on the terminal for work that takes long. Where stderr is none, it shows nothing. */
#pragma once

#include "fs/archive/progress.h"

struct progress_line {
    struct meter meter;
    const char *verb;
    int64_t start; /* microseconds */
    bool shown;
    bool cancellable; /* by an ending signal that is blocked and pending; false unless set */
};

const struct meter *progress_begin(struct progress_line *line, const char *verb);

/* Erases the line. */
void progress_end(struct progress_line *line);
