/* What `save` shares with `crashtest --save`. */
#pragma once

#include "fs/archive/save/target.h"

/* For target_replace(): archives the mount of a struct control, and shows progress. */
int save_write_archive(void *control, int fd, enum compression compression, struct error *error);
