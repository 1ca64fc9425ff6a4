/* This process's signals and descriptors. */
#pragma once

#include <glib.h>
#include <signal.h>
#include <sys/types.h>

/* The signals by which a user ends a program: SIGINT, SIGTERM, and SIGHUP unless under nohup. */
sigset_t process_ending_signals(void);

/* One of them that is blocked and pending, or 0. */
int process_pending_end(void);

/* Blocks them, and returns once fd can be read or one is pending. Returns that one, or 0. */
int process_await(int fd);

/* Takes the default action for a signal that is blocked, as if it had come and were not. */
void process_obey(int signal);

/* Has signal sent to this process when parent, which forked it, is gone. */
void process_follow(pid_t parent, int signal);

/* fork(), and process_follow() unless the signal is 0. Each side gets its end of a socket. */
pid_t process_fork(int death_signal, int *channel);

/* Leaves the caller's job and terminal, so that the signals of neither reach this process. */
void process_leave_job(void);

/* The inherited descriptors, apart from the standard streams. Call it before opening any. */
GArray *process_list_inherited(void);

/* Closes and forgets them. */
void process_close_listed(GArray *descriptors);

/* Points the standard streams up to last at nothing. */
void process_drop_streams(int last);
