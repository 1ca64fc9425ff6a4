/* Whether a plan's actor could have made its edits by hand. */
#pragma once

#include "fs/snapshot/plan.h"

/*
 * Returns 0, -EACCES, -EPERM, or -EBUSY for a mount in the way; and sets the actor's where. A
 * limited actor gets -ENOSPC for what would take use past twice the limits.
 */
int rights_check(const struct plan *plan);
