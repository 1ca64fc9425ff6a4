/*
 * Signals and job control for a command that runs as this process's child, in its place.
 *
 * The command shares this process's group, so a signal sent to the group reaches it directly, and
 * only a signal sent to this process alone must be passed on. The kernel does not say which kind a
 * signal was. So a helper process, the witness, waits in the same group: if it has the signal too,
 * the signal went to the group.
 *
 * A program that leads its group and calls setpgid(0, 0), as timeout(1) does, stays where it is.
 * When this process leads the group, that call splits the job in two instead. The halves then act
 * as one: this process repeats its group's signals to the command's, a second helper in the
 * command's group, the deputy, does the reverse, and the terminal goes to the half that wants it.
 *
 * Context: one thread.
 */
#pragma once

#include "fs/job/child.h"

struct child_outcome {
    int status;       /* as a shell gives it */
    bool executed;    /* if not, the reason has been printed */
    bool interrupted; /* it died of a SIGINT that the whole job got */
};

/* Another child of this process, which may be reaped meanwhile. */
struct sibling {
    pid_t pid;
    bool reaped;
    int status;
};

/*
 * Runs the program as if this process were not in between: passes signals on to it, and meanwhile
 * reaps every child, as PID 1 must. The program is killed if this process is. Leaves every signal
 * blocked.
 */
struct child_outcome relay_run(const struct child_plan *plan, struct sibling *sibling);
