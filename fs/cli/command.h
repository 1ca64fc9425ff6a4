/* What a subcommand is, and what it is given. */
#pragma once

#include "fs/job/message.h"
#include "fs/options/options.h"

enum {
    FLAG_FOREGROUND = 1 << 0,
    FLAG_OPTIONS = 1 << 1,
    FLAG_AT = 1 << 2,
    FLAG_SUMMARY = 1 << 3,
    FLAG_JSON = 1 << 4,
    FLAG_WATCH = 1 << 5,
    FLAG_DELETE = 1 << 6,
    FLAG_LIST = 1 << 7,
    FLAG_HELP = 1 << 8,
    FLAG_SAVE_ON_SUCCESS = 1 << 9,
    FLAG_SEED = 1 << 10,
    FLAG_SEEDS = 1 << 11,
    FLAG_STATES = 1 << 12,
    FLAG_SETUP = 1 << 13,
    FLAG_CHECK = 1 << 14,
    FLAG_SAVE = 1 << 15,
    FLAG_OP = 1 << 16,
    FLAG_PATH = 1 << 17,
    FLAG_ERRNO = 1 << 18,
    FLAG_DELAY = 1 << 19,
    FLAG_AFTER = 1 << 20,
    FLAG_TIMES = 1 << 21,
    FLAG_CHANCE = 1 << 22,
    FLAG_RULES = 1 << 23,
    FLAG_CLEAR = 1 << 24,
    FLAG_INTO = 1 << 25,
    FLAG_REPLACE = 1 << 26,
    FLAG_EXIT_CODE = 1 << 27,
    FLAG_LAZY = 1 << 28,
    FLAG_NO_SAVE = 1 << 29,
};

struct arguments {
    unsigned flags; /* FLAG_* that were given */
    struct options options;
    const char *values[32]; /* see command_value() */
    char **operands;        /* ends with NULL */
    int count;
    bool sigchld_ignored; /* by the caller; it no longer is */
};

struct command {
    const char *name;
    const char *synopsis;
    const char *purpose;
    unsigned flags;                           /* FLAG_* that it takes, besides FLAG_HELP */
    int least, most;                          /* operands */
    bool wraps;                               /* its operands are another program's command line */
    int (*main)(struct arguments *arguments); /* returns the exit status */
};

extern const struct command command_mount, command_unmount, command_run, command_doctor,
    command_stats, command_resize, command_clone, command_snapshot, command_rollback, command_save,
    command_sync, command_crash, command_crashtest, command_fault, command_remove, command_diff,
    command_load;

/* Parses argv, whose first word is skipped, and runs the command. Returns the exit status. */
int command_main(const struct command *command, int argc, char **argv);

/* What followed a flag that takes a value, or NULL if it was not given. */
const char *command_value(const struct arguments *arguments, unsigned flag);

/* The same as a whole number. Leaves *out alone if the flag was not given. Returns -EINVAL. */
int command_number(const struct arguments *arguments, unsigned flag, uint64_t least, uint64_t most,
                   uint64_t *out, struct error *error);

/* Prints the complaint and the synopsis. Returns the exit status. */
int command_misused(const struct command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The part of --help that lists what -o takes. */
void command_print_options(void);
