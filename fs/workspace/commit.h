/*
 * Carrying updates out on the disk, so that any interruption leaves each file old or new.
 *
 * 1. Every new file is written as a draft and synced. A failure here, such as a full disk, removes
 *    the drafts and leaves the directory as it was.
 * 2. New directories are made.
 * 3. Each draft is renamed into place.
 * 4. What has to go is removed, and the files that replace directories are renamed into place.
 * 5. Directories get their attributes, and are synced.
 *
 * If a file has moved, directories are also synced between the steps. Its bytes then always have a
 * durable name, if only that of their draft.
 */
#pragma once

#include "fs/workspace/update.h"

/* Context: the survey has found no obstacle that counts. Sets the origin of each regular file. */
int commit_updates(struct updates *updates);
