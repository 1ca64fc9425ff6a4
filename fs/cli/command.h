/*
 * What a subcommand is, and what it is given.
 *
 * --help is printed from these structures. The bash completion and the man page are derived from
 * --help (see packaging/), so neither changes when a command or a flag is added.
 */
#pragma once

#include <glib.h>

#include "fs/control/client.h"
#include "fs/job/message.h"
#include "fs/options/options.h"

struct flag {
    const char *name;  /* without the dashes */
    const char *value; /* its placeholder, or NULL for a switch; DIR and FILE complete as paths */
    const char *help;  /* a closing list such as ": red, green" is offered by the completion */
    char letter;
    bool repeats;         /* it may be given several values: see flag_values() */
    uint64_t least, most; /* unless most is 0, the value is a whole number in this range */
};

/* The row of -o. Its values are parsed into arguments->options. */
#define FLAG_MOUNT_OPTIONS                                                                         \
    {                                                                                              \
        "options", "OPTIONS", "mount options, separated by commas", 'o', .repeats = true           \
    }

struct arguments {
    const struct command *command;
    GHashTable *values; /* from each flag's name to a GPtrArray that ends with NULL */
    struct options options;
    char **operands; /* ends with NULL */
    int count;
    struct control *control; /* a command may open it; it is closed when the command returns */
    bool sigchld_ignored;    /* the caller ignored SIGCHLD; this process no longer does */
};

/* fs/cli/NAME.c defines one as command_NAME, and fs/cli/meson.build lists the names. */
struct command {
    const char *name;
    const char *synopsis; /* the completion goes by the names of its operands */
    const char *purpose;
    const char *details;      /* more lines for its --help, or NULL */
    const struct flag *flags; /* ends with a zeroed row; may be NULL. --help is implied */
    int least, most;          /* operands */
    bool wraps;               /* its operands are another program's command line */
    /* Returns the exit status, or a negative errno with its cause in error, for STATUS_FAILED. */
    int (*main)(struct arguments *arguments, struct error *error);
};

/* Parses the words after the command's name, and runs the command. Returns the exit status. */
int command_main(const struct command *command, char **words);

/* Prints the complaint and the synopsis. Returns the exit status for bad usage. */
int command_misused(const struct arguments *arguments, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The part of --help that lists what -o takes. */
void command_print_options(void);

/* Every value of a flag, in order, and then NULL. name must be in the command's table. */
const char *const *flag_values(const struct arguments *arguments, const char *name);

/* Returns NULL if the flag was not given. */
static inline const char *flag_value(const struct arguments *arguments, const char *name)
{
    return *flag_values(arguments, name);
}

static inline bool flag_given(const struct arguments *arguments, const char *name)
{
    return flag_value(arguments, name);
}

/* For a flag whose row has a range. Returns otherwise if the flag was not given. */
uint64_t flag_number(const struct arguments *arguments, const char *name, uint64_t otherwise);
