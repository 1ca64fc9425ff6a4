/* rcufs load */
#include <errno.h>
#include <string.h>

#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/job/progress.h"
#include "fs/mount/rescue.h"
#include "fs/mount/save_lock.h"

static int send_archive(void *context, const struct sink *sink, struct error *error)
{
    char *const *const operands = context;
    g_autofree char *parent = NULL;
    g_autofree char *name = NULL;
    struct statvfs limits;
    control_split(operands[1], &parent, &name);
    if (statvfs(parent, &limits))
        return error_system(error, -errno, "cannot load %s", error_quote(operands[0]).text);

    const struct load_remote mount = {sink, limits.f_blocks * limits.f_frsize, limits.f_files};
    struct progress_line line;
    const struct load load = {.meter = progress_begin(&line, "Loading"), .remote = &mount};
    const int rc = save_lock_load(&load, operands[0], error);
    progress_end(&line);
    rescue_tell(operands[0], message_warn);
    return rc;
}

static int load_main(struct arguments *arguments, struct error *error)
{
    char **const operands = arguments->operands;
    if (strcmp(operands[0], "-") == 0)
        return command_misused(arguments, "for standard input, give /dev/stdin");
    return control_load(operands[0], operands[1], send_archive, operands, error);
}

const struct command command_load = {
    .name = "load",
    .synopsis = "load FILE DEST",
    .purpose = "Unpack an archive, or copy a directory, to a new directory in a mount",
    .least = 2,
    .most = 2,
    .main = load_main,
};
