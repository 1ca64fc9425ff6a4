/* Running another program as if this process were not in between. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

struct child_plan {
    char *const *argv;
    sigset_t mask;
    bool sigchld_ignored;
};

struct child_outcome {
    int status;       /* as a shell gives it */
    bool executed;    /* or else the reason has been printed */
    bool interrupted; /* it died of a SIGINT that the whole job got */
};

/* Another child of this process, which may be reaped meanwhile. */
struct sibling {
    pid_t pid;
    bool reaped;
    int status;
};

/*
 * Runs the program, passes signals on to it, and reaps every child, as PID 1
 * must, until it has ended. It is killed if this process is. Leaves every signal blocked.
 */
struct child_outcome child_run(const struct child_plan *plan, struct sibling *sibling);
