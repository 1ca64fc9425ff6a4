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
 * as one: this process repeats its group's signals to the command's, a second helper
 * in the command's group, the deputy, does the reverse, and the terminal goes to the half that
 * wants it.
 *
 * Context: one thread, with every signal blocked.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* A helper process: the witness or the deputy. */
struct aide {
    pid_t pid;   /* 0 if not started, -1 if gone */
    int channel; /* or -1 */
};

struct relay {
    pid_t command;
    pid_t group; /* this process's group if it is the leader, or else 0 */
    struct aide witness, deputy;
    int terminal;     /* or -1 */
    long pause;       /* nanoseconds until the next look for a split */
    int passed;       /* the latest signal that was passed on */
    bool interrupted; /* the calling script, if there is one, has had a SIGINT */
};

/* The command is forked, and has yet to execute. Call relay_end() even after a failure. */
int relay_begin(struct relay *relay, pid_t command);

/* Passes signals on, and returns once a child may have changed its state. */
void relay_await(struct relay *relay);

/* Notes that a child has ended and been reaped. */
void relay_forget(struct relay *relay, pid_t pid);

/* Stops this process with the signal that stopped the command, until either is continued. */
void relay_stop(struct relay *relay, int number);

void relay_end(struct relay *relay);
