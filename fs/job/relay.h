/*
 * Signals and job control for a command that runs as this process's child, in its place.
 *
 * The command shares this process's group, so what is sent to the group reaches it directly, and
 * only what is sent to this process alone is passed on. A signal does not say which it was. The
 * witness, a third member of the group, does: it has had the signal too, or it has not.
 *
 * A program that leads its group and calls setpgid(0, 0), as timeout(1) does, stays where it is.
 * When this process leads the group, that call splits the job in two instead. The halves then act
 * as one: this process repeats its group's signals to the command's, the deputy in the command's
 * group does the reverse, and the terminal goes to the half that wants it.
 *
 * Context: one thread, with every signal blocked.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

struct aide {
    pid_t pid;   /* 0 if not started, -1 if gone */
    int channel; /* or -1 */
};

struct job {
    pid_t command;
    pid_t group; /* this process's if it leads it, or else 0 */
    struct aide witness, deputy;
    int terminal;     /* or -1 */
    long pause;       /* nanoseconds until the next look for a split */
    int passed;       /* the latest signal that was passed on */
    bool interrupted; /* the calling script, if there is one, has had a SIGINT */
};

/* The command is forked, and has yet to execute. job_end() follows even a failure. */
int job_begin(struct job *job, pid_t command);

/* Passes signals on, and returns once a child may have changed its state. */
void job_await(struct job *job);

/* Notes that a child has ended and been reaped. */
void job_forget(struct job *job, pid_t pid);

/* The command has stopped on that signal. Stops likewise, until either is continued. */
void job_stop(struct job *job, int number);

void job_end(struct job *job);
