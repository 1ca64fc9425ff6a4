/* rcufs save */
#include <string.h>

#include "fs/cli/command.h"
#include "fs/job/mounted.h"

static int save_main(struct arguments *arguments, struct error *error)
{
    const char *const file = arguments->operands[1];
    if (strcmp(file, "-") == 0)
        return command_misused(arguments, "for standard output, give /dev/stdout");
    return command_open(arguments, mounted_open, error)
               ?: mounted_save(arguments->control, arguments->operands[0], file, error);
}

const struct command command_save = {
    .name = "save",
    .synopsis = "save MOUNTPOINT FILE",
    .purpose = "Write a mount to a tar archive, compressed as the file's suffix says",
    .least = 2,
    .most = 2,
    .main = save_main,
};
