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
