/*
 * The user's three programs on a test's mount: the setup, the command and the check.
 * Context: the ending signals are blocked, and each function returns -EINTR once one is pending.
 */
#pragma once

#include "fs/control/crash_client.h"
#include "fs/explore/report.h"
#include "fs/job/keeper.h"
#include "fs/job/scratch.h"
#include "fs/job/watch.h"

struct trial {
    /* Set by the caller. */
    const char *directory;     /* the mount point */
    char *const *command;      /* ends with NULL */
    const char *setup, *check; /* shell commands, or NULL */
    sigset_t mask;             /* the signals that the programs start with blocked */
    unsigned timeout;          /* seconds */
    uint64_t states;           /* the most to try */
    struct report report;
    struct error *error;

    /* Of the last check that failed. */
    int status; /* -ETIMEDOUT if it hung */
    GBytes *said;

    struct control *control;
    struct keeper setup_keeper;
    struct watch watch; /* sees the setup and the command, if it runs */
    struct scratch scratch;
    int nothing;     /* /dev/null */
    int output;      /* a file without a name on the mount: see replay_record() */
    int output_copy; /* RCUFS_OUTPUT */
};

/* Adds to the trial's report. Returns 0 or an error. */
typedef int trial_function(struct trial *trial, void *plan);

/* Prepares the trial, calls test, and cleans up. The functions below are for test to call. */
int trial_conduct(struct trial *trial, trial_function *test, void *plan);

/* Runs the setup. What it leaves running stays until keeper_end() of setup_keeper. */
int trial_set_up(struct trial *trial);

/* Makes everything durable, and starts the recording. */
int trial_record(struct trial *trial);

/*
 * Runs a program for at most the timeout, with no input, and kills what it leaves running. Returns
 * its status, -ETIMEDOUT or an error. *said gets its standard error, and *printed its standard
 * output; if printed is NULL, *said gets both. The caller frees them, even after a failure.
 */
int trial_run(struct trial *trial, char *const *argv, GBytes **printed, GBytes **said);

/* RCUFS_OUTPUT gets at most length bytes of output. Returns 0 for a pass, 1, or an error. */
int trial_check(struct trial *trial, GBytes *output, uint64_t length);

/* Quotes the failed check on stderr, and returns an error that says it fails on that tree. */
int trial_refuse_check(struct trial *trial, const char *tree);

/* Clears the fault rules, and appends them to rules as they were. */
int trial_take_rules(struct trial *trial, GString *rules);

/* Writes the mount's tree to an archive or, if dry, only tries whether it could. */
int trial_save(struct trial *trial, const char *file, bool dry);

/* All of a regular file. Returns NULL, with errno, if it cannot be read. */
GBytes *trial_read(int fd);

/* Quotes on stderr what a program wrote. */
void trial_show(GBytes *said);
