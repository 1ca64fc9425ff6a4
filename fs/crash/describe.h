/* Describing to the user what a crash has lost. */
#pragma once

#include "fs/crash/choice.h"

/*
 * Context: the log's lock. source is as for rebuild_tree(), and choice lies at a recorded point.
 * Appends what replay_describe() does. A file is called by the path that it had at the time.
 */
int describe_choice(const struct choice *choice, struct inode *source, struct array *text);
