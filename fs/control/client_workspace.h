/* The client's commands for a mount with a base directory. paths is as for control_limit(). */
#pragma once

#include "fs/control/client.h"

/* flags are APPLY_*. Appends the coded report: see struct application. */
int control_apply(struct control *control, const GString *paths, unsigned flags, GString *report,
                  struct error *error);

/* Writes an uncompressed archive of the changes to fd. */
int control_salvage(struct control *control, const GString *paths, int fd, struct error *error);
