/* crashtest's second half: running the check on the states of a recorded run, and the report. */
#pragma once

#include <glib.h>
#include <signal.h>
#include <stdio.h>

#include "fs/control/crash_client.h"

struct exploration {
    struct control *control;
    const char *check;       /* a shell command */
    sigset_t mask;           /* the signals that the check starts with blocked */
    GBytes *output;          /* all that the recorded command wrote to its standard output */
    uint64_t seeds;          /* to try at each crash point */
    uint64_t states;         /* the most to check */
    const char *states_name; /* what the user calls that limit, for the report */
};

/*
 * Context: the ending signals are blocked. Ends the recording.
 * Returns 0 if every check passed, 1 if one failed, or an error: -EINTR for an ending signal.
 * After a failure the mount holds the state that the report describes.
 */
int explore(const struct exploration *plan, struct error *error);

/* Prints the last lines of what a program wrote, indented and safe for a terminal. */
void explore_quote(FILE *stream, GBytes *text);

/* All of a regular file. Returns NULL, with errno, if it cannot be read. */
GBytes *explore_read(int fd);
