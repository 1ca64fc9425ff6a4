/*
 * Running a program so that nothing which it starts can outlive it unasked.
 *
 * The keeper is a process in between, which adopts whatever the program leaves behind. It ends
 * them all when it is told to, or when this process dies. It has a process group of its own, so
 * that a kill of the whole job spares it for that.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/error.h"

struct keeper_plan {
    char *const *argv;
    sigset_t mask;
    int streams[3]; /* for its standard ones; -1 to inherit */
};

/* All zero is none. */
struct keeper {
    pid_t pid;
};

/*
 * Context: the ending signals are blocked.
 * Returns the program's status, as a shell gives it, or -EINTR once an ending signal is pending.
 * keeper_end() follows even a failure.
 */
int keeper_run(struct keeper *keeper, const struct keeper_plan *plan, struct error *error);

/* Kills the program and its descendants, and waits until they are gone. */
void keeper_end(struct keeper *keeper);
