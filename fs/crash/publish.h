/*
 * Putting a crashed tree in the live one's place.
 *
 * Opens never reach the daemon, so only a node id can tell a descriptor from before the crash from
 * one opened since. Unlike a rollback, a crash therefore replaces every inode that the kernel
 * knows.
 */
#pragma once

#include "fs/crash/log.h"
#include "fs/snapshot/invalidator.h"

/*
 * Context: outside fs_enter(), and no lock. Holds the live tree still, with no change half done and
 * no lookup on its way, and locks the log. publish_end() must follow even if this fails, so
 * callers keep the log in an AUTO(publish_end) variable.
 */
int publish_begin(struct crash *log);
void publish_end(struct crash *const *log);

/*
 * Context: after publish_begin().
 * Exchanges the entries and attributes of the live root with those of root, a private tree's, and
 * kills every other inode that the kernel knows. Snapshots pass to the directories that have the
 * same numbers. When it fails, it discards root and changes nothing else.
 */
int publish_tree(struct fs *fs, struct inode *root, const struct invalidator *invalidator);

/* Takes apart a tree that was live. Inodes that the kernel knows stay, as removed files do. */
void publish_retire(struct fs *fs, struct inode *root);
