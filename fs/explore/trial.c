#include "fs/explore/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/subpath.h"
#include "fs/job/cover.h"
#include "fs/job/mounted.h"
#include "fs/job/process.h"
#include "fs/mount/path.h"

GBytes *trial_read(int fd)
{
    struct stat attributes;
    if (fstat(fd, &attributes) < 0)
        return NULL;
    const size_t size = (size_t)attributes.st_size;
    g_autofree char *bytes = g_try_malloc(size + 1);
    size_t done = 0;
    for (ssize_t count = 1; bytes && count && done < size; done += (size_t)count)
        if ((count = pread(fd, bytes + done, size - done, (off_t)done)) < 0)
            return NULL;
    return bytes ? g_bytes_new_take(g_steal_pointer(&bytes), done) : NULL;
}

void trial_show(GBytes *said)
{
    g_autoptr(GString) text = g_string_new("");
    report_quote(text, said, QUOTED_LINES);
    (void)fputs(text->str, stderr);
}

static int open_files(struct trial *trial)
{
    g_autofree char *hidden = g_build_filename(trial->directory, ".output-XXXXXX", NULL);
    trial->output = g_mkstemp_full(hidden, O_RDWR | O_APPEND | O_CLOEXEC, 0600);
    /* A program that has changed its user may open /dev/stdout again. */
    if (trial->output < 0 || unlink(hidden) < 0 || fchmod(trial->output, 0666) < 0)
        return error_system(trial->error, -errno, "cannot make a file on the mount");

    g_autofree char *copy = g_build_filename(trial->scratch.path, "output", NULL);
    /* As readable as a shell's redirection would make it, for a check that changes its user. */
    (void)chmod(trial->scratch.path, 0711);
    if ((trial->output_copy = open(copy, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644)) < 0)
        return error_system(trial->error, -errno, "cannot make a file in %s",
                            error_quote(trial->scratch.path).text);
    if ((trial->nothing = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        return error_system(trial->error, -errno, "cannot open /dev/null");
    if (setenv("RCUFS_DIR", trial->directory, 1) < 0 || setenv("RCUFS_OUTPUT", copy, 1) < 0)
        return error_system(trial->error, -errno, "cannot set the environment");
    return 0;
}

int trial_conduct(struct trial *trial, trial_function *test, void *plan)
{
    int rc = control_open(trial->directory, &trial->control, trial->error);
    if (rc < 0)
        return rc;
    trial->nothing = trial->output = trial->output_copy = -1;
    /* A working directory that is the mount point still leads to what lies beneath. */
    char here[PATH_MAX];
    const bool inside =
        getcwd(here, sizeof here) && path_within(here, trial->directory) && !chdir(here);
    if (!(rc = scratch_begin(&trial->scratch, trial->error))) {
        rc = open_files(trial) ?: test(trial, plan);
        keeper_end(&trial->setup_keeper);
        (void)watch_end(&trial->watch, trial->control);
        fd_close(&trial->nothing);
        fd_close(&trial->output);
        fd_close(&trial->output_copy);
        scratch_end(&trial->scratch);
    }
    g_clear_pointer(&trial->said, g_bytes_unref);
    if (inside)
        (void)!chdir("/");
    control_close(trial->control);
    return rc;
}

int trial_set_up(struct trial *trial)
{
    const char *const argv[] = {"/bin/sh", "-c", trial->setup, NULL};
    const struct child_plan plan = {(char *const *)argv, trial->mask,
                                    .streams[STDOUT_FILENO] =
                                        trial->report.json ? STDERR_FILENO : 0,
                                    .watch = trial->watch.channel};
    const int status = trial->setup ? keeper_run(&trial->setup_keeper, &plan, trial->error) : 0;
    if (status > 0)
        return error_set(trial->error, -ECANCELED, "--setup failed with status %d", status);
    return status;
}

int trial_record(struct trial *trial)
{
    struct stat attributes;
    if (fstat(trial->output, &attributes) < 0)
        return error_system(trial->error, -errno, "cannot make a file on the mount");
    /* The sync also empties the kernel's cache, so the recording sees each file's first read. */
    const struct crash_call sync = {.step = CRASH_STEP_SYNC};
    const struct crash_call start = {CRASH_STEP_RECORD, .number = attributes.st_ino};
    return control_crash(trial->control, sync, NULL, trial->error)
               ?: control_crash(trial->control, start, NULL, trial->error);
}

static int make_capture(void)
{
    const int fd = memfd_create("output", MFD_CLOEXEC);
    if (fd >= 0)
        (void)fcntl(fd, F_SETFL, O_APPEND);
    return fd;
}

static void take_capture(int fd, GBytes **out)
{
    g_clear_pointer(out, g_bytes_unref);
    *out = trial_read(fd) ?: g_bytes_new(NULL, 0);
    fd_close(&fd);
}

int trial_run(struct trial *trial, char *const *argv, GBytes **printed, GBytes **said)
{
    const int errors = make_capture();
    const int output = printed ? make_capture() : errors;
    const struct child_plan plan = {argv, trial->mask, .streams = {trial->nothing, output, errors}};
    struct keeper keeper = {.seconds = trial->timeout};
    const int rc = errors < 0 || output < 0
                       ? error_system(trial->error, -errno, "cannot keep a program's output")
                       : keeper_run(&keeper, &plan, trial->error);
    keeper_end(&keeper);
    take_capture(errors, said);
    if (printed)
        take_capture(output, printed);
    return rc;
}

static int write_output(const struct trial *trial, GBytes *output, uint64_t length)
{
    size_t size;
    const char *const bytes = g_bytes_get_data(output, &size);
    size = MIN(size, length);
    ssize_t count = 0;
    for (size_t done = 0; done < size && count >= 0; done += (size_t)count)
        count = pwrite(trial->output_copy, bytes + done, size - done, (off_t)done);
    if (count < 0 || ftruncate(trial->output_copy, (off_t)size) < 0)
        return error_system(trial->error, -errno, "cannot write the file for RCUFS_OUTPUT");
    return 0;
}

int trial_check(struct trial *trial, GBytes *output, uint64_t length)
{
    const char *const argv[] = {"/bin/sh", "-c", trial->check, NULL};
    g_autoptr(GBytes) said = NULL;
    const int rc =
        write_output(trial, output, length) ?: trial_run(trial, (char *const *)argv, NULL, &said);
    if (rc <= 0 && rc != -ETIMEDOUT)
        return rc;
    trial->status = rc;
    g_clear_pointer(&trial->said, g_bytes_unref);
    trial->said = g_steal_pointer(&said);
    return 1;
}

int trial_refuse_check(struct trial *trial, const char *tree)
{
    trial_show(trial->said);
    if (trial->status == -ETIMEDOUT)
        return error_set(trial->error, -ECANCELED,
                         "--check takes more than %u second%s on %s; mend it, or raise --timeout",
                         trial->timeout, plural(trial->timeout), tree);
    return error_set(trial->error, -ECANCELED,
                     "--check fails with status %d on %s, so it can judge nothing", trial->status,
                     tree);
}

int trial_take_rules(struct trial *trial, GString *rules)
{
    const struct fault_call list = {.step = FAULT_STEP_LIST};
    const struct fault_call clear = {.step = FAULT_STEP_CLEAR};
    return control_fault(trial->control, &list, rules, trial->error)
               ?: control_fault(trial->control, &clear, NULL, trial->error);
}

/*
 * The save happens in a child outside the job, which hears of any end of this process as SIGTERM,
 * and so always removes its temporary file.
 */
int trial_save(struct trial *trial, const char *file, bool dry)
{
    struct {
        int rc;
        struct error error;
    } saved = {0};
    int channel;
    const pid_t saver = process_fork(SIGTERM, &channel);
    if (saver == 0) {
        (void)setpgid(0, 0);
        (void)signal(SIGTTOU, SIG_IGN);
        cover_reenter();
        saved.rc = mounted_save(dry ? NULL : trial->control, trial->directory, file, &saved.error);
        _exit(send(channel, &saved, sizeof saved, MSG_NOSIGNAL) < 0);
    }
    if (saver < 0)
        return error_system(trial->error, -errno, "cannot start the process that saves");

    if (process_await(channel))
        (void)kill(saver, SIGTERM);
    if (recv(channel, &saved, sizeof saved, 0) != sizeof saved)
        saved.rc = error_set(&saved.error, -ECHILD, "lost the process that saves");
    (void)waitpid(saver, NULL, 0);
    close(channel);
    *trial->error = saved.error;
    return saved.rc;
}
