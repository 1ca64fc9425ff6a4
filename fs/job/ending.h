/* Seeing a filesystem and its daemon end, without keeping its mount busy. */
#pragma once

#include "fs/control/client.h"

/* Each descriptor is -1 if it cannot be opened. The caller closes both. */
struct ending {
    int watch;   /* an inotify descriptor, which hears when the last mount has gone */
    int process; /* a pidfd for the daemon, unless that is a program that uses the library */
};

struct ending ending_watch(const struct control *control);

/* After an unmount, waits for the daemon. Returns false at once if the filesystem lives on. */
bool ending_await(const struct ending *ending);

/* Sends the daemon SIGTERM, and gives it some seconds to end. Returns whether it could be sent. */
bool ending_force(const struct ending *ending);
