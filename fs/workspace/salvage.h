/* Saving a workspace's changes, and nothing else, when they cannot be applied. */
#pragma once

#include "fs/archive/save/save.h"
#include "fs/snapshot/scope.h"

/* The member that lists the removed paths, each with a NUL after it. */
#define SALVAGE_REMOVED ".rcufs-removed"

/* Added to the name of a file that has lost some of its bytes, which are zeros in the archive. */
#define SALVAGE_PARTIAL ".rcufs-partial"

/* As save_stream(), for the new and changed files in scope. This chooses save's top. */
int salvage_changes(struct save *save, struct scope scope, struct error *error);
