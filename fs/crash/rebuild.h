/* The tree that a crash leaves. */
#pragma once

#include "fs/crash/choice.h"
#include "fs/crash/shelf.h"

/*
 * Context: the log's lock, after publish_begin().
 * source is the root of the tree that the log leads up to, and choice is settled. The new tree is
 * private, may pass the limits, and has the source's inode numbers. Outside a recording, it
 * shares with the source the files that neither the kernel nor the log knows. It lacks what is on
 * the shelf, which may be NULL.
 */
int rebuild_tree(const struct choice *choice, struct inode *source, const struct shelf *shelf,
                 struct inode **out);
