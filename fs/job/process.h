/* This process's signals and descriptors. */
#pragma once

#include <glib.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* The signals by which a user ends a program: SIGINT, SIGTERM, and SIGHUP unless under nohup. */
sigset_t process_ending_signals(void);

/* An ending signal that is blocked and pending, or 0. */
int process_pending_end(void);

/* Blocks the ending signals, and waits until fd is readable (0) or one is pending (its number). */
int process_await(int fd);

/* Consumes a blocked signal if it is pending, and returns whether it was. out may be NULL. */
bool process_take(int number, siginfo_t *out);

/* Raises a blocked signal and lets it act, which usually ends or stops this process. */
void process_obey(int signal);

/*
 * fork(), with a socket between the two sides. Unless death_signal is 0, the child gets that signal
 * when its parent is gone.
 */
pid_t process_fork(int death_signal, int *channel);

/* Leaves the caller's job and terminal, so that the signals of neither reach this process. */
void process_leave_job(void);

/* The entries of a directory such as /proc that are numbers, as ints. Empty if it is missing. */
GArray *process_list_numbers(const char *directory);

/* The inherited descriptors, apart from the standard streams. Call it before opening any. */
GArray *process_list_inherited(void);

/* Closes the descriptors and empties the array. */
void process_close_listed(GArray *descriptors);

/* Points the standard streams up to last at /dev/null. */
void process_drop_streams(int last);
