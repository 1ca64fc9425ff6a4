/* Telling apart the states of one recording. */
#pragma once

#include "fs/crash/log.h"

/*
 * Context: the log's lock. root is a private tree from rebuild_tree().
 * Mixes into *digest, which ends up other than 0, the tree's names, links, contents and attributes.
 * Of times it takes only the mtime of a file on which the command set one. blocks remembers the
 * hashes of the recording's own blocks from call to call.
 */
int digest_tree(struct crash *log, struct inode *root, struct map *blocks, uint64_t *digest);
