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
#include "fs/archive/pace.h"

#define PROMISE_SILENT "the daemon of a mount that saves to it does not answer"

struct promise;

/* Starts a thread. Returns -EADDRINUSE if too many mounts save there already. */
int promise_make(const struct location *location, int connection, struct promise **out);

/* Holds callers back from now on, and lets go of the connection. */
void promise_depart(struct promise *promise);

/* Lets the callers go. */
void promise_free(struct promise *promise);

/* Waits until no daemon owes a save to location. Returns -ETIMEDOUT if one is silent. */
int promise_await(const struct location *location, struct pace *pace);
