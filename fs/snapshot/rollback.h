/* Editing the live tree until it equals a snapshot's. */
#pragma once

#include "fs/snapshot/invalidator.h"

/* Context: a freeze of the kind FREEZE_ALL. invalidator may be NULL. */
int rollback_to(struct fs *fs, struct inode *saved_root, const struct invalidator *invalidator);
