/* Seeing a filesystem and its daemon end, without keeping its mount busy. */
#pragma once

#include "fs/control/client.h"

/* Either is -1 if it cannot be had. */
struct ending {
    int watch;   /* an inotify descriptor, which hears when the last mount has gone */
    int process; /* a pidfd for the daemon, unless that is a program that uses the library */
};

struct ending ending_watch(const struct control *control);

/* For after an unmount. Returns false at once if the filesystem lives on, or waits for the daemon.
 */
bool ending_await(const struct ending *ending);

void ending_close(const struct ending *ending);
