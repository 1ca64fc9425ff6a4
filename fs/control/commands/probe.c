#include <errno.h>
#include <poll.h>

#include "fs/control/commands/commands.h"

int control_do_probe(struct call *call)
{
    return poll(&(struct pollfd){call->session->connection, 0, 0}, 1, 0) ? 0 : -EBUSY;
}
