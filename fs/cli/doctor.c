/* rcufs doctor */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/host/mounts.h"
#include "fs/cli/command.h"
#include "fs/control/client.h"
#include "fs/job/daemon.h"
#include "fs/job/scratch.h"
#include "fs/mount/diagnosis.h"
#include "fs/mount/helper.h"
#include "fs/mount/namespace.h"

static bool print_finding(const char *subject, int rc, const struct error *error)
{
    if (rc < 0)
        printf("%s: no: %s\n", subject, error->text);
    else
        printf("%s: works\n", subject);
    return rc >= 0;
}

static bool try_route(const char *name, route_function *route, const struct options *options)
{
    struct error error;
    return print_finding(name, scratch_try(route, options, &error), &error);
}

/* Whether the kernel's FUSE will do shows only when a daemon answers it. */
static bool try_serving(const struct options *options)
{
    const struct daemon_plan plan = {
        .kind = DAEMON_ATTENDED, .options = options, .directory = DIRECTORY_TEMPORARY};
    struct daemon daemon;
    struct daemon_report report;
    (void)fflush(stdout);
    int rc = daemon_fork(&plan, &daemon, &report.error);
    if (rc == 0) {
        rc = daemon_receive(&daemon, &report);
        daemon_abandon(&daemon);
    }
    return print_finding("serving", rc, &report.error);
}

/* There is no way back out of the namespace that enter makes. */
static bool try_namespace(const char *name, int (*enter)(struct error *),
                          const struct options *options)
{
    struct error error;
    const int rc = enter(&error) ?: scratch_try(route_by_syscall, options, &error);
    return print_finding(name, rc, &error);
}

/* In a child, whose namespace must not change what the other trials find. */
static bool try_covering(const struct options *options)
{
    (void)fflush(stdout);
    const pid_t pid = fork();
    if (pid == 0) {
        const bool works = try_namespace("private namespace", namespace_isolate, options);
        (void)fflush(stdout);
        _exit(!works);
    }
    int status;
    return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

static bool print_if_served(const char *path)
{
    struct control *control;
    struct error error;
    if (!path || control_open(path, &control, &error) < 0)
        return false;
    control_close(control);
    printf("\nThis container needs no mount of its own: the commands work on %s.\n",
           error_quote(path).text);
    return true;
}

static bool print_if_rcufs(void *unused, const struct mounts_entry *entry)
{
    (void)unused;
    return !strcmp(entry->type, MOUNTS_RCUFS_TYPE) && print_if_served(entry->path);
}

/* A sidecar's mount has the plain type "fuse", so only RCUFS_DIR leads to it. */
static void advise_container(void)
{
    const char *const advice = diagnosis_container();
    if (advice && !print_if_served(getenv("RCUFS_DIR")) && !mounts_each(print_if_rcufs, NULL))
        printf("\n%s\n", advice);
}

static int doctor_main(struct arguments *arguments, struct error *error)
{
    struct options *const options = &arguments->options;
    options->transient = true;
    bool mounts = false;
    bool runs = false;
    bool serves = false;
    bool covers = false;
    if (print_finding("/dev/fuse", route_check_device(error), error)) {
        mounts = try_route("mount(2)", route_by_syscall, options);
        if (try_route(HELPER_NAME, route_by_helper, options) && !mounts) {
            mounts = true;
            struct options shared = *options;
            shared.allow_other = true;
            (void)try_route("-o allow_other", route_by_helper, &shared);
        }
        serves = mounts && try_serving(options);
        covers = try_covering(options);
        runs = try_namespace("user namespace", namespace_enter, options);
        if (runs && !mounts)
            serves = try_serving(options);
    }

    if ((mounts || runs) && !serves)
        puts("\nrcufs cannot mount here: a route is open, but a mount cannot be served.");
    else if (mounts)
        puts("\nrcufs can mount here.");
    else if (runs)
        puts("\n`rcufs run` works here, in a user namespace. `rcufs mount` needs a fix above.");
    else
        puts("\nrcufs cannot mount here. One working route is enough.");
    if (serves)
        puts(covers ? "`rcufs run --at DIR` keeps its job away from the files that are in DIR."
                    : "`rcufs run --at DIR` refuses a DIR that has files, for want of a private "
                      "namespace.");
    if (!serves || host_is_gvisor())
        advise_container();
    return serves ? 0 : STATUS_FAILED;
}

const struct command command_doctor = {
    .name = "doctor",
    .synopsis = "doctor",
    .purpose = "Try every route to a mount, and say how to fix those that fail",
    .main = doctor_main,
};
