#include "fs/fuse/private_mount.h"

#include <errno.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/host/host.h"
#include "base/text.h"
#include "fs/fuse/notifier.h"

struct visit {
    struct own_mount *own;
    struct lookup_order *order;
    bool found;
};

/* The descriptors close when the notifier exits. */
static int mount_again(int connection)
{
    const struct formatted number = text_format("%d", connection);
    const long context = syscall(SYS_fsopen, "fuse", 0);
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "fd", number.text, 0) ||
        syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        return -1;
    return (int)syscall(SYS_fsmount, context, 0, MOUNT_ATTR_RDONLY);
}

static int enter(void *argument, int connection)
{
    struct visit *const visit = argument;
    const int root = mount_again(connection);
    if (root < 0 || syscall(SYS_fchdir, root))
        return -errno;
    struct mounts_place place;
    const int rc = mounts_locate(".", &place);
    if (rc)
        return rc;

    visit->own->device = place.device;
    const struct mounts_entry mount = {.device = place.device, .root = "/", .path = "."};
    visit->found = visit->order && lookup_helper_fetch(&mount, visit->order);
    return 0;
}

bool private_mount_is_allowed(void)
{
    return host_may_administer();
}

bool private_mount_visit(struct session *session, struct lookup_order *order)
{
    struct visit visit = {&session->mount, order, false};
    const bool mounted = private_mount_is_allowed() && !notifier_run(session, enter, &visit);
    if (visit.found) /* only now are the file and the mount closed */
        order->found = true;
    return mounted;
}
