/* rcufs unmount */
#include <errno.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/host/mounts.h"
#include "fs/cli/command.h"
#include "fs/cli/holders.h"
#include "fs/cli/message.h"
#include "fs/cli/mounted.h"
#include "fs/cli/progress.h"
#include "fs/mount/route.h"

static int unmount_idle(const char *path, dev_t device, struct error *error)
{
    const int rc = route_unmount(path, false, error);
    if (rc != -EBUSY)
        return rc;

    char holders[400];
    holders_describe(device, holders, sizeof holders);
    return error_set(error, rc, "cannot unmount %s: it is busy, in use by %s",
                     error_quote(path).text,
                     *holders ? holders : "a mount inside it, or a process that is out of sight");
}

static int unmount_served(struct control *control, const char *path, dev_t device,
                          struct error *error)
{
    struct progress_line line;
    struct error cause;
    int rc = control_save_target(control, progress_begin(&line, "Saving"), &cause);
    progress_end(&line);
    if (rc < 0)
        return error_set(error, rc, "%s; the mount stays, and `rcufs save` can write it elsewhere",
                         cause.text);

    rc = unmount_idle(path, device, error);
    if (rc == 0 && control_await_exit(control) == -EBUSY)
        message_print("the filesystem is still mounted elsewhere (by a bind mount, or in another "
                      "mount namespace), so its daemon serves on");
    return rc;
}

/*
 * A user's mount shuts root out, yet root's unmount must save first too. So root takes that user's
 * ids, and keeps its own right to unmount.
 */
static bool become(uid_t uid, gid_t gid)
{
    return geteuid() == 0 && uid != 0 &&
           prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) == 0 &&
           setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0;
}

static int unmount(const char *argument, struct error *error)
{
    char path[PATH_MAX];
    int rc = mounted_resolve(argument, path, error);
    if (rc < 0)
        return rc;
    if (chdir("/") < 0) /* or this process could be what keeps it busy */
        return error_system(error, -errno, "cannot leave the working directory");
    struct mounts_place place = {0};
    (void)mounts_locate(path, &place);
    struct mounts_owner owner = {.device = place.device};
    const bool listed = mounts_find_owner(&owner);

    struct control *control;
    struct error cause;
    rc = control_open(path, &control, &cause);
    if (rc == -EACCES && become(owner.uid, owner.gid))
        rc = control_open(path, &control, &cause);
    if (rc == 0) {
        rc = unmount_served(control, path, place.device, error);
        control_close(control);
        return rc;
    }

    if (!listed)
        return error_set(error, rc, "%s is not an rcufs mount", error_quote(argument).text);
    if (rc == -ENOTCONN)
        return route_unmount(path, true, error);
    const bool entitled = geteuid() == 0 || geteuid() == owner.uid;
    return error_set(error, rc, "%s%s", cause.text,
                     entitled ? "; umount(8) removes the mount without its daemon's help" : "");
}

static int unmount_main(struct arguments *arguments)
{
    struct error error;
    return message_status(unmount(arguments->operands[0], &error), &error);
}

const struct command command_unmount = {
    .name = "unmount",
    .synopsis = "unmount MOUNTPOINT",
    .purpose = "Write save=, unmount and wait for the daemon; or clear a dead mount",
    .least = 1,
    .most = 1,
    .main = unmount_main,
};
