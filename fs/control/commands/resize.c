#include "fs/control/commands/commands.h"

int control_do_resize(struct call *call)
{
    return fs_resize(call->session->fs, call->frame.numbers[0]);
}
