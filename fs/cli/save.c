/* rcufs save */
#include <string.h>

#include "fs/cli/command.h"
#include "fs/job/mounted.h"

static int save_main(struct arguments *arguments, struct error *error)
{
    const char *const file = arguments->operands[1];
    if (strcmp(file, "-") == 0)
        return command_misused(arguments, "for standard output, give /dev/stdout");
    const char *const mountpoint = arguments->operands[0];
    return mounted_open(mountpoint, &arguments->control, error)
               ?: mounted_save(arguments->control, mountpoint, file, error);
}

const struct command command_save = {
    .name = "save",
    .synopsis = "save MOUNTPOINT FILE",
    .purpose = "Write a mount to a tar archive, compressed as the file's suffix says",
    .least = 2,
    .most = 2,
    .main = save_main,
};
