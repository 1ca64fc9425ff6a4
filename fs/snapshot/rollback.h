/* Editing a live directory's tree until it equals a snapshot's, or is empty. */
#pragma once

#include "fs/snapshot/invalidator.h"
#include "fs/snapshot/plan.h"

/*
 * Context: a freeze of the kind FREEZE_ALL. saved and invalidator may be NULL.
 * Makes the plan and applies it, or changes nothing. Either way plan_free() follows.
 */
int rollback_to(struct plan *plan, struct inode *top, struct inode *saved,
                const struct invalidator *invalidator);
