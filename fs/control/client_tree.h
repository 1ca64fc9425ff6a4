/* The client's commands that are about one tree in a mount. */
#pragma once

#include "fs/control/client.h"

/*
 * Sends a command whose body is a snapshot's name. The caller sets the request's type, and its
 * numbers and output if it needs them. Its doing is just a verb, such as "delete".
 */
int control_snapshot(struct control *control, struct control_request request, const char *name,
                     struct error *error);

/* Limits a request to paths, which has the bytes of a struct scope and must outlive it; or NULL. */
void control_limit(struct control_request *request, const GString *paths);

/* What -ENXIO means for such a request. */
#define CONTROL_NO_SUCH_PATH "no such path, now or in the snapshot; a path starts at the directory"

/* Returns 0, -ENOTEMPTY, or why path, which is relative to dir, cannot be listed. */
int control_check_empty(int dir, const char *path);

/* With into, destination is an empty directory that gets the entries of source. Unless snapshot is
 * NULL, it names the one of source's that is copied. */
int control_clone(const char *source, const char *snapshot, const char *destination, bool into,
                  struct error *error);

/* Makes the directory destination from the transfer that feed writes. source is for messages. */
int control_load(const char *source, const char *destination, control_feeder *feed, void *context,
                 struct error *error);

/* Succeeds if path does not exist. */
int control_remove(const char *path, struct error *error);
