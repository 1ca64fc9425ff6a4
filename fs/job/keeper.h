/*
 * Running a program so that nothing which it starts can outlive it unasked.
 *
 * The keeper is a process in between, which adopts whatever the program leaves behind. It ends
 * them all when it is told to, or when this process dies. It has a session of its own, so that
 * it survives a kill of the whole job and can clean up.
 */
#pragma once

#include "base/error.h"
#include "fs/job/child.h"

struct keeper {
    pid_t pid;        /* 0 while no keeper runs */
    unsigned seconds; /* how long the program may take, or 0 for ever */
};

/*
 * Context: the ending signals are blocked.
 * Returns the program's status, as a shell gives it, or -EINTR once an ending signal is pending.
 * Returns -ETIMEDOUT, without a cause in error, once its time is up.
 * Call keeper_end() even after a failure.
 */
int keeper_run(struct keeper *keeper, const struct child_plan *plan, struct error *error);

/* Kills the program and its descendants, and waits until they are gone. */
void keeper_end(struct keeper *keeper);
