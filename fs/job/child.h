/* Running another program as a child. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

struct child_plan {
    char *const *argv;
    sigset_t mask;  /* the signals that it starts with blocked */
    int streams[3]; /* descriptors for its standard streams; 0 to inherit the stream */
    bool sigchld_ignored;
    int watch; /* the channel of a struct watch that is to see its system calls, or 0 */
};

/*
 * Forks as process_fork() does. The child executes the program once the caller has shut down or
 * closed *gate. If it cannot, it sends a byte there, prints why, and exits with 126 or 127.
 */
pid_t child_start(const struct child_plan *plan, int death_signal, int *gate);

/* Turns a status from waitpid() into the one that a shell would give. */
int child_status(int status);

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
struct child_outcome child_run(const struct child_plan *plan, struct sibling *sibling);
