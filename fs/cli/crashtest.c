/*
 * rcufs crashtest
 *
 * The command's standard output is a file without a name on the mount itself. Its writes then reach
 * the daemon in order with the command's other requests, which a pipe's would not.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/cli/save.h"
#include "fs/explore/explore.h"
#include "fs/job/cover.h"
#include "fs/job/keeper.h"
#include "fs/job/over.h"
#include "fs/job/process.h"
#include "fs/job/scratch.h"
#include "fs/job/transient.h"
#include "fs/mount/save_lock.h"

struct crashtest {
    const struct arguments *arguments;
    struct exploration plan;
    const char *directory;
    struct keeper setup, command;
    struct error *error;
};

static int make_output(struct crashtest *test)
{
    g_autofree char *path = g_build_filename(test->directory, ".output-XXXXXX", NULL);
    const int fd = g_mkstemp_full(path, O_RDWR | O_APPEND | O_CLOEXEC, 0600);
    /* A program that has changed its user may open /dev/stdout again. */
    if (fd >= 0 && unlink(path) == 0 && fchmod(fd, 0666) == 0)
        return fd;
    const int rc = error_system(test->error, -errno, "cannot make a file on the mount");
    if (fd >= 0)
        close(fd);
    return rc;
}

static int run_setup(struct crashtest *test)
{
    const char *const argv[] = {"/bin/sh", "-c", flag_value(test->arguments, "setup"), NULL};
    const struct child_plan plan = {(char *const *)argv, .mask = test->plan.mask};
    const int status = argv[2] ? keeper_run(&test->setup, &plan, test->error) : 0;
    if (status > 0)
        return error_set(test->error, -ECANCELED, "--setup failed with status %d", status);
    return status;
}

/* Returns the command's status, or an error. */
static int record(struct crashtest *test, int output)
{
    struct control *const control = test->plan.control;
    struct stat attributes;
    int rc = fstat(output, &attributes) < 0
                 ? error_system(test->error, -errno, "cannot make a file on the mount")
                 : run_setup(test);
    const struct crash_call sync = {.step = CRASH_STEP_SYNC};
    const struct crash_call start = {CRASH_STEP_RECORD, .number = rc ? 0 : attributes.st_ino};
    if (rc < 0 || (rc = control_crash(control, sync, NULL, test->error)) < 0 ||
        (rc = control_crash(control, start, NULL, test->error)) < 0)
        return rc;

    const struct child_plan plan = {test->arguments->operands, test->plan.mask,
                                    .streams[STDOUT_FILENO] = output};
    return keeper_run(&test->command, &plan, test->error);
}

static int run_command(struct crashtest *test)
{
    const int output = make_output(test);
    if (output < 0)
        return output;
    int rc = record(test, output);

    /* As after a real power cut, no process survives and no injected fault remains. */
    const struct fault_call clear = {.step = FAULT_STEP_CLEAR};
    const int cleared =
        control_fault(test->plan.control, &clear, NULL, rc < 0 ? NULL : test->error);
    keeper_end(&test->command);
    keeper_end(&test->setup);
    rc = rc < 0 || !cleared ? rc : cleared;

    (void)posix_fadvise(output, 0, 0, POSIX_FADV_DONTNEED);
    if (rc >= 0 && !(test->plan.output = explore_read(output)))
        rc = error_system(test->error, -errno, "cannot read the command's output");
    close(output);
    if (rc <= 0)
        return rc;
    explore_quote(stderr, test->plan.output);
    return error_set(test->error, -ECANCELED, "%s failed with status %d, so nothing was checked",
                     error_quote(test->arguments->operands[0]).text, rc);
}

struct saved {
    int rc;
    struct error error;
};

static _Noreturn void be_saver(const struct crashtest *test, bool trial, int channel)
{
    (void)setpgid(0, 0);
    (void)signal(SIGTTOU, SIG_IGN);
    cover_reenter();
    struct saved saved = {0};
    struct target *target = NULL;
    saved.rc = save_lock_open_target(flag_value(test->arguments, "save"), test->directory, &target,
                                     &saved.error);
    /* A stream has no temporary file, and a write to it may block for good. */
    if (!saved.rc && target_is_stream(target))
        sigprocmask(SIG_SETMASK, &test->plan.mask, NULL);
    if (!saved.rc && !trial)
        saved.rc = target_replace(target, save_write_archive, test->plan.control, &saved.error);
    target_close(target);
    _exit(send(channel, &saved, sizeof saved, MSG_NOSIGNAL) < 0);
}

/*
 * Writes --save's archive, or only tries whether it could. That happens in a child outside the job,
 * which hears of any end of this process as SIGTERM, and so always removes its temporary file.
 */
static int save_tree(struct crashtest *test, bool trial)
{
    int channel;
    const pid_t saver = process_fork(SIGTERM, &channel);
    if (saver == 0)
        be_saver(test, trial, channel);
    if (saver < 0)
        return error_system(test->error, -errno, "cannot start the process that saves");

    if (process_await(channel))
        (void)kill(saver, SIGTERM);
    struct saved saved;
    if (recv(channel, &saved, sizeof saved, 0) != sizeof saved)
        saved.rc = error_set(&saved.error, -ECHILD, "lost the process that saves");
    (void)waitpid(saver, NULL, 0);
    close(channel);
    *test->error = saved.error;
    return saved.rc;
}

/* Returns as explore() does. */
static int test_on_mount(struct crashtest *test)
{
    const char *const file = flag_value(test->arguments, "save");
    int rc = setenv("RCUFS_DIR", test->directory, 1) < 0
                 ? error_system(test->error, -errno, "cannot set the environment")
                 : control_open(test->directory, &test->plan.control, test->error);
    if (rc < 0)
        return rc;
    if (file)
        rc = save_tree(test, true);
    if (!rc && !(rc = run_command(test)))
        rc = explore(&test->plan, test->error);
    (void)fflush(stdout);

    if (rc > 0 && file && !(rc = save_tree(test, false))) {
        printf("That tree is saved in %s.\n", error_quote(file).text);
        rc = 1;
    }
    g_clear_pointer(&test->plan.output, g_bytes_unref);
    control_close(test->plan.control);
    return rc;
}

static int parse(struct arguments *arguments, struct exploration *plan, struct error *error)
{
    *plan = (struct exploration){
        .check = flag_value(arguments, "check"),
        .seeds = flag_number(arguments, "seeds", 16),
        .states = flag_number(arguments, "states", 1000),
        .states_name = "--states",
    };
    if (!plan->check || !plan->check[strspn(plan->check, " \t\n")])
        return error_set(error, -EINVAL, "--check is %s", plan->check ? "empty" : "missing");
    if (!g_strcmp0(flag_value(arguments, "save"), "-"))
        return error_set(error, -EINVAL, "--save takes a file: the report goes to standard output");
    if (*arguments->options.save)
        return error_set(error, -EINVAL, "use --save FILE, not -o save=, to keep a failing tree");
    if (!arguments->options.crash)
        arguments->options.crash = CRASH_STRICT;
    return 0;
}

static int crashtest_main(struct arguments *arguments, struct error *error)
{
    struct crashtest test = {.arguments = arguments, .error = error};
    struct transient mount = {.plan.directory = DIRECTORY_TEMPORARY};
    const char *const over = flag_value(arguments, "over");
    if (parse(arguments, &test.plan, error) < 0 ||
        (over && over_plan(&mount, &arguments->options, over, error) < 0))
        return command_misused(arguments, "%s", error->text);

    const int status = transient_start(&mount, &arguments->options, &test.plan.mask);
    if (status)
        return status;

    test.directory = mount.ready.path;
    const int rc = (over ? over_move_tmpdir(test.directory, error) : 0) ?: test_on_mount(&test);
    const int signal = process_pending_end();
    if (rc < 0 && !signal)
        message_print("%s", error->text);

    daemon_judge(&mount.daemon, false);
    const bool sound = transient_finish(&mount, false);
    if (signal) {
        /* The daemon may have had the signal too, and gone while a program still wrote here. */
        if (!over)
            (void)scratch_remove(test.directory, NULL);
        process_obey(signal);
        return STATUS_SIGNALLED + signal;
    }
    return rc < 0 || !sound ? STATUS_RUN_FAILED : rc;
}

static const struct flag flags[] = {
    FLAG_MOUNT_OPTIONS,
    {"over", "DIR", .help = "work in a private workspace of DIR, as `rcufs run` does"},
    {"seeds", "N", "seeds to try at each crash point (default: 16)", .most = 1000000},
    {"states", "N", "sample the run if it has more states (default: 1000)", .least = 1,
     .most = 1000000000},
    {"setup", "CMD", .help = "shell command to run first; its result is durable"},
    {"check", "CMD", .help = "shell command that judges each crashed tree"},
    {"save", "FILE", .help = "write the tree that fails to an archive"},
    {0},
};

const struct command command_crashtest = {
    .name = "crashtest",
    .synopsis = "crashtest [-o OPTIONS] [--over DIR] [--seeds N] [--states N]\n"
                "        [--setup CMD] --check CMD [--save FILE] -- COMMAND...",
    .purpose = "Run a command once, and check every tree that a power cut could have left",
    .details =
        "--setup, COMMAND and --check find the mount in $RCUFS_DIR. The power is cut before\n"
        "each fsync and rename, and at the end. $RCUFS_OUTPUT names a file with what COMMAND\n"
        "had printed by then. A failure is reported with the lost changes that cause it.\n",
    .flags = flags,
    .least = 1,
    .most = INT_MAX,
    .wraps = true,
    .main = crashtest_main,
};
