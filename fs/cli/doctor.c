/* rcufs doctor */
#include <stdio.h>

#include "fs/cli/command.h"
#include "fs/cli/scratch.h"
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

/* There is no way back out of the namespace, so this comes last. */
static bool try_namespace(const struct options *options)
{
    struct error error;
    int rc = namespace_enter(&error);
    if (rc == 0)
        rc = scratch_try(route_by_syscall, options, &error);
    return print_finding("user namespace", rc, &error);
}

static int doctor_main(struct arguments *arguments)
{
    struct options *const options = &arguments->options;
    options->transient = true;
    struct error error;
    bool mounts = false;
    bool runs = false;
    if (print_finding("/dev/fuse", route_check_device(&error), &error)) {
        mounts = try_route("mount(2)", route_by_syscall, options);
        if (try_route(HELPER_NAME, route_by_helper, options) && !mounts) {
            mounts = true;
            struct options shared = *options;
            shared.allow_other = true;
            (void)try_route("-o allow_other", route_by_helper, &shared);
        }
        runs = try_namespace(options);
    }

    if (mounts)
        puts("\nrcufs can mount here.");
    else if (runs)
        puts("\n`rcufs run` works here, in a user namespace. `rcufs mount` needs a fix above.");
    else
        puts("\nrcufs cannot mount here. One working route is enough.");
    return mounts || runs ? 0 : STATUS_FAILED;
}

const struct command command_doctor = {
    .name = "doctor",
    .synopsis = "doctor",
    .purpose = "Try every route to a mount, and say how to fix those that fail",
    .main = doctor_main,
};
