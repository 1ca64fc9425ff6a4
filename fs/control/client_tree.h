/* The client's commands that are about one tree in a mount. */
#pragma once

#include "fs/control/client.h"

int control_snapshot(struct control *control, const char *name, bool replace, struct error *error);
int control_snapshot_delete(struct control *control, const char *name, struct error *error);
int control_rollback(struct control *control, const char *name, struct error *error);

/* Texts with their NULs. bytes is for g_free(). */
struct control_texts {
    char *bytes;
    size_t size;
};

/* The names, oldest first. They are UTF-8 without control characters. */
int control_snapshot_list(struct control *control, struct control_texts *out, struct error *error);

/* The changes, as diff_trees() codes them. */
int control_diff(struct control *control, const char *name, struct control_texts *out,
                 struct error *error);

/* With into, destination is an empty directory that gets the entries of source. */
int control_clone(const char *source, const char *destination, bool into, struct error *error);

/* Makes the directory destination from the transfer that feed writes. source is for messages. */
int control_load(const char *source, const char *destination, control_feeder *feed, void *context,
                 struct error *error);

/* Succeeds if path does not exist. */
int control_remove(const char *path, struct error *error);
