/* What a subcommand is, and what it is given. */
#pragma once

#include "fs/cli/message.h"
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
};

struct arguments {
    unsigned flags; /* FLAG_* that were given */
    struct options options;
    const char *at;
    char **operands; /* ends with NULL */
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
    command_stats, command_resize, command_clone, command_snapshot, command_rollback, command_save;

/* Parses argv, whose first word is skipped, and runs the command. Returns the exit status. */
int command_main(const struct command *command, int argc, char **argv);

/* Prints the complaint and the synopsis. Returns the exit status. */
int command_misused(const struct command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The part of --help that lists what -o takes. */
void command_print_options(void);
