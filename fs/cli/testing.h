/* What `crashtest` and `faulttest` share: their common flags, their mount and their exit status. */
#pragma once

#include "fs/cli/command.h"
#include "fs/explore/trial.h"

/* clang-format off */
#define FLAGS_TESTING                                                                              \
    FLAG_MOUNT_OPTIONS,                                                                            \
    {"at", "DIR", .help = "mount here, not on a temporary directory"},                             \
    {"over", "DIR", .help = "work in a private workspace of DIR, as `rcufs run` does"},            \
    {"setup", "CMD", .help = "shell command to run first; its result is durable"},                 \
    {"check", "CMD", .help = "shell command that judges each tree"},                               \
    {"timeout", "SECONDS", "what takes longer has hung (default: 60)", .least = 1, .most = 1000000}, \
    {"states", "N", "try a sample if there are more (default: 1000)", .least = 1,                  \
     .most = 1000000000},                                                                          \
    {"all", .help = "go on after a failure, and group the findings by cause"},                     \
    {"ignore", "GLOB", "set aside the findings about these paths", .repeats = true},               \
    {"json", .help = "print the report as JSON"}
/* clang-format on */

/* Mounts, calls test, and prints the report. Returns the exit status. */
int testing_main(struct arguments *arguments, trial_function *test, void *plan,
                 struct error *error);
