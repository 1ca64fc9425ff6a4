/* rcufs load */
#include <string.h>
#include <unistd.h>

#include "fs/archive/load/transfer.h"
#include "fs/cli/command.h"
#include "fs/control/client_tree.h"
#include "fs/job/progress.h"
#include "fs/mount/rescue.h"
#include "fs/mount/save_lock.h"

/* The mount's limits bound the names that are kept here, since it gets them only at the end. */
static int send_archive(void *context, const struct sink *sink, struct error *error)
{
    char *const *const operands = context;
    struct fs_config config = {FS_LIMIT_MAX, FS_LIMIT_MAX,     .spill_fd = -1,
                               .mode = 0755, .uid = geteuid(), .gid = getegid()};
    g_autofree char *parent = NULL;
    g_autofree char *name = NULL;
    struct statvfs limits;
    control_split(operands[1], &parent, &name);
    if (statvfs(parent, &limits) == 0) {
        config.size = limits.f_blocks * limits.f_frsize;
        config.nr_inodes = limits.f_files;
    }

    struct fs *fs;
    int rc = fs_new(&config, &fs);
    if (rc < 0)
        return error_system(error, rc, "cannot load %s", error_quote(operands[0]).text);
    struct progress_line line;
    rc = save_lock_load(&(struct load){fs, fs_root(fs), progress_begin(&line, "Loading"), sink},
                        operands[0], error);
    progress_end(&line);
    rescue_tell(operands[0], message_warn);
    if (rc == 0)
        rc = transfer_tree(sink, fs);
    (void)fs_free(fs);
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
