#include "fs/cli/testing.h"

#include <errno.h>
#include <string.h>

#include "fs/job/cover.h"
#include "fs/job/over.h"
#include "fs/job/process.h"
#include "fs/job/transient.h"
#include "fs/mount/path.h"

static int parse(struct arguments *arguments, struct trial *trial, struct transient *mount)
{
    const char *const at = flag_value(arguments, "at");
    const char *const over = flag_value(arguments, "over");
    if (at && over)
        return error_set(trial->error, -EINVAL, "--over sets the mount point, so it takes no --at");
    if (trial->check && !trial->check[strspn(trial->check, " \t\n")])
        return error_set(trial->error, -EINVAL, "--check is empty");
    if (*arguments->options.save)
        return error_set(
            trial->error, -EINVAL,
            "-o save= would keep no tree of interest; with crashtest, use --save FILE");
    if (at && path_descriptor(at) >= 0)
        return error_set(trial->error, -EINVAL, "--at takes a directory, not a descriptor");
    if (!arguments->options.crash)
        arguments->options.crash = CRASH_STRICT;
    if (at) {
        daemon_plan_directory(&mount->plan, at);
        mount->plan.mode = cover_is_needed(at) ? SERVICE_COVERING : SERVICE_PLAIN;
    }
    return over ? over_plan(mount, &arguments->options, over, trial->error) : 0;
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

static int test_on_mount(struct trial *trial, testing_function *test, void *context)
{
    int rc = over_move_tmpdir(trial->directory, trial->error)
                 ?: control_open(trial->directory, &trial->control, trial->error);
    if (rc < 0)
        return rc;
    if (!(rc = trial_begin(trial))) {
        rc = test(trial, context);
        trial_end(trial);
    }
    control_close(trial->control);
    return rc;
}

int testing_main(struct arguments *arguments, testing_function *test, void *context,
                 struct error *error)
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
    struct transient mount = {.plan.directory = DIRECTORY_TEMPORARY};
    if (parse(arguments, &trial, &mount) < 0)
        return command_misused(arguments, "%s", error->text);
    int status = transient_start(&mount, &arguments->options, &trial.mask);
    if (status)
        return status;

    trial.directory = mount.ready.path;
    g_autoptr(GPtrArray) globs = list_globs(arguments, trial.directory);
    trial.report.ignore = (const char *const *)globs->pdata;
    report_begin(&trial.report);
    const int rc = test_on_mount(&trial, test, context);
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
