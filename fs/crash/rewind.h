/* Undoing, on a copy of an inode, the changes to it that a crash loses. */
#pragma once

#include "fs/crash/choice.h"

/*
 * Context: the log's lock, and nobody else knows copy, which equals history's inode.
 * May wait for memory or for the spill file. On failure the caller drops the copy.
 */
int rewind_inode(const struct choice *choice, const struct history *history, struct inode *copy);
