/* Comparing a workspace's changes with the disk, before anything is written there. */
#pragma once

#include "fs/workspace/update.h"

/* Chooses each update's action, and finds every obstacle. Only reads the disk. */
int survey_disk(struct updates *self);
