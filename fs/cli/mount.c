/* rcufs mount */
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/cli/command.h"
#include "fs/job/daemon.h"
#include "fs/mount/path.h"

/* fusermount3 drops suid and dev for an ordinary user, and mounts all the same. */
static void warn_of_dropped_flags(const struct options *options, const char *path)
{
    struct statvfs mounted;
    if ((options->flags & MS_NOSUID && options->flags & MS_NODEV) || path_descriptor(path) >= 0 ||
        statvfs(path, &mounted) < 0)
        return;
    if ((mounted.f_flag & ST_NOSUID && !(options->flags & MS_NOSUID)) ||
        (mounted.f_flag & ST_NODEV && !(options->flags & MS_NODEV)))
        message_print("warning: only root gets suid and dev; mounted without them");
}

static int mount_detached(const struct daemon_plan *plan)
{
    struct daemon daemon;
    struct daemon_report report;
    int rc = daemon_fork(plan, &daemon, &report.error);
    if (rc < 0)
        return message_status(rc, &report.error);

    rc = daemon_receive(&daemon, &report);
    close(daemon.channel);
    if (rc < 0)
        (void)waitpid(daemon.pid, NULL, 0);
    else
        warn_of_dropped_flags(plan->options, report.path);
    return message_status(rc, &report.error);
}

static int mount_main(struct arguments *arguments, struct error *error)
{
    struct options *const options = &arguments->options;
    if (arguments->count == 2 && options_set_source(options, arguments->operands[0], error) < 0)
        return command_misused(arguments, "%s", error->text);
    daemon_warn(options);

    const bool foreground = flag_given(arguments, "foreground") || options->debug;
    const struct daemon_plan plan = {
        .kind = foreground ? DAEMON_FOREGROUND : DAEMON_DETACHED,
        .options = options,
        .mountpoint = arguments->operands[arguments->count - 1],
    };
    return foreground ? daemon_serve(&plan, -1) : mount_detached(&plan);
}

static const struct flag flags[] = {
    {"foreground", .help = "serve in this process, and log to stderr", 'f'},
    FLAG_MOUNT_OPTIONS,
    {0},
};

const struct command command_mount = {
    .name = "mount",
    .synopsis = "[mount] [SOURCE] MOUNTPOINT [-f] [-o OPTIONS]",
    .purpose = "Mount a new filesystem, and return once it is served",
    .flags = flags,
    .least = 1,
    .most = 2,
    .main = mount_main,
};
