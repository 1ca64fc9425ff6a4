/* The client's commands that are about a whole mount. */
#pragma once

#include "fs/archive/codec.h"
#include "fs/control/client.h"

int control_stats(struct control *control, struct control_stats *out, struct error *error);

/* The rest are for the mount's owner and root. */
int control_resize(struct control *control, uint64_t size, struct error *error);

/* Writes an archive of the directory to fd. */
int control_save(struct control *control, int fd, enum compression compression,
                 const struct meter *meter, struct error *error);

/* Has the daemon write its save= file. Succeeds at once if it has none. */
int control_save_target(struct control *control, const struct meter *meter, struct error *error);

/* Tells the daemon to leave that file alone from now on, or to write it after all. */
int control_withhold(struct control *control, bool withheld, struct error *error);
