/*
 * The lock that makes a load wait for the save of a mount that is gone.
 *
 * A file lock cannot do it. Taken when the daemon learns of the unmount, it comes after umount(8)
 * has returned; taken at mount time, it blocks loads for as long as the mount serves. So the daemon
 * listens on an abstract socket named after the file, and tells each caller whether its connection
 * is alive. The kernel ends the connection before umount(2) returns, and frees the socket's name
 * when the daemon dies.
 *
 * The socket has a twin that is named after the file's path, for a directory that has been removed
 * and perhaps made again.
 */
#pragma once

#include "fs/archive/load/load.h"
#include "fs/archive/save/target.h"

struct save_lock;

/*
 * Starts a thread. connection is the mount's /dev/fuse descriptor, borrowed until
 * save_lock_depart(). Returns -EADDRINUSE if too many mounts save there already.
 */
int save_lock_take(const struct target *target, int connection, struct save_lock **out);

/* From now on, loads of the file wait. Call it before unmounting. */
void save_lock_depart(struct save_lock *save_lock);

/* Lets the waiting loads go on. */
void save_lock_free(struct save_lock *save_lock);

/* load_path(), once no daemon owes a save to path. */
int save_lock_load(const struct load *load, const char *path, struct error *error);

/* target_open(), after the same wait: an older mount's save must not overwrite a newer one. */
int save_lock_open_target(const char *path, const char *mountpoint, struct target **out,
                          struct error *error);
