/*
 * Power loss: what a mount has not made durable, and the trees that a crash could leave.
 * docs/crash-models.md states the model.
 *
 * The live tree is the only tree. Beside it runs an undo log of the changes that are not durable,
 * so making one durable only frees its record, and cannot fail.
 *
 *     undo.h     what each operation that the core announces adds to the log
 *     log.h      the records, and their bound
 *     durable.h  what an fsync does to them
 *     choice.h   which of them a seed loses
 *     rebuild.h  a tree with those undone, which publish.h puts in the live one's place
 *     replay.h   for crashtest: the same at any earlier point of a recorded run
 *     shelf.h    the part of the tree that is the same at all of those points
 *
 * Lock order: base/lockdep.h.
 */
#pragma once

#include "fs/core/fs.h"
#include "fs/options/options.h"

struct crash;
struct invalidator;

/* The tree as it stands is durable. The log becomes the observer of fs, until crash_free(). */
int crash_new(struct fs *fs, enum crash_model model, struct crash **out);

/* Context: no request is in progress. crash may be NULL. */
void crash_free(struct crash *crash);

/*
 * Context: outside fs_enter(), and no lock.
 * Cuts the power. seed is NULL if nothing unsynced survives. Every inode that the kernel knows is
 * killed, but for the root, and a new one with its number stands for it. invalidator may be NULL.
 * Returns -EBUSY during a recording, and changes nothing when it fails.
 */
int crash_cut(struct crash *crash, const uint64_t *seed, const struct invalidator *invalidator);
