/*
 * The lock that makes a load wait for the save of a mount that is gone.
 *
 * A file lock cannot do it. Taken when the daemon learns of the unmount, it comes after umount(8)
 * has returned; taken at mount time, it blocks loads for as long as the mount serves. So the daemon
 * listens on an abstract socket named after the file, and tells each caller whether its connection
 * is alive. The kernel ends the connection before umount(2) returns, and frees the socket's name
 * when the daemon dies.
 */
#pragma once

#include "fs/archive/location.h"
#include "fs/archive/progress.h"

#define SAVE_LOCK_SILENT "the daemon of a mount that saves to it does not answer"

struct save_lock;

/* Starts a thread. Returns -EADDRINUSE if too many mounts save there already. */
int save_lock_take(const struct location *location, int connection, struct save_lock **out);

/* Holds callers back from now on, and lets go of the connection. */
void save_lock_depart(struct save_lock *save_lock);

/* Lets the callers go. */
void save_lock_free(struct save_lock *save_lock);

/* Waits until no daemon owes a save to location. Returns -ETIMEDOUT if one is silent. */
int save_lock_await(const struct location *location, struct progress_meter *progress);
