#include "fs/cli/testing.h"

#include <errno.h>
#include <string.h>

#include "base/subpath.h"
#include "fs/job/over.h"
#include "fs/job/process.h"
#include "fs/job/transient.h"
#include "fs/mount/path.h"

static int parse(struct arguments *arguments, struct trial *trial, struct transient *mount)
{
    if (trial->check && !trial->check[strspn(trial->check, " \t\n")])
        return error_set(trial->error, -EINVAL, "--check is empty");
    if (*arguments->options.save)
        return error_set(
            trial->error, -EINVAL,
            "-o save= would keep no tree of interest; with crashtest, use --save FILE");
    if (!arguments->options.crash)
        arguments->options.crash = CRASH_STRICT;
    return transient_plan(mount, &arguments->options, flag_value(arguments, "at"),
                          flag_value(arguments, "over"), trial->error);
}

/* Paths in the report run from the mount's root, so drop what a user may type in front. */
static GPtrArray *list_globs(const struct arguments *arguments, const char *directory)
{
    GPtrArray *const globs = g_ptr_array_new();
    for (const char *const *given = flag_values(arguments, "ignore"); *given; given++) {
        const char *glob = path_within(*given, directory) ?: *given;
        while (*glob == '/' || g_str_has_prefix(glob, "./"))
            glob++;
        g_ptr_array_add(globs, (void *)glob);
    }
    g_ptr_array_add(globs, NULL);
    return globs;
}

int testing_main(struct arguments *arguments, trial_function *test, void *plan, struct error *error)
{
    struct trial trial = {
        .command = arguments->operands,
        .setup = flag_value(arguments, "setup"),
        .check = flag_value(arguments, "check"),
        .timeout = (unsigned)flag_number(arguments, "timeout", 60),
        .states = flag_number(arguments, "states", 1000),
        .report = {.all = flag_given(arguments, "all"), .json = flag_given(arguments, "json")},
        .error = error,
    };
    struct transient mount = {0};
    if (parse(arguments, &trial, &mount) < 0)
        return command_misused(arguments, "%s", error->text);
    int status = transient_start(&mount, &trial.mask);
    if (status)
        return status;

    trial.directory = mount.ready.path;
    g_autoptr(GPtrArray) globs = list_globs(arguments, trial.directory);
    trial.report.ignore = (const char *const *)globs->pdata;
    report_begin(&trial.report);
    const int rc = over_move_tmpdir(trial.directory, error) ?: trial_conduct(&trial, test, plan);
    const int signal = process_pending_end();
    daemon_judge(&mount.daemon, false);
    const bool sound = transient_finish(&mount, false);

    status = signal             ? STATUS_SIGNALLED + signal
             : rc < 0 || !sound ? STATUS_RUN_FAILED
                                : trial.report.failures != 0;
    const char *const problem = rc < 0 && !signal ? error->text : NULL;
    if (problem)
        message_print("%s", problem);
    report_end(&trial.report, status, problem);
    if (signal) {
        /* The daemon may have had the signal too, and gone while a program still wrote here. */
        if (mount.plan.directory == DIRECTORY_TEMPORARY)
            (void)scratch_remove(trial.directory, NULL);
        process_obey(signal);
    }
    return status;
}
