/* How a rollback or a crash, which the kernel has not asked for, tells it what to forget. */
#pragma once

#include "dcache/name.h"
#include "fs/core/fs.h"

struct plan;

/*
 * Whoever caches the filesystem. It hears what will become stale before anything changes, and may
 * call that off with an error. Without one, changing a mounted filesystem fails with -EBUSY.
 */
struct invalidator {
    int (*stale_name)(void *context, struct inode *dir, struct name name);
    int (*stale_inode)(void *context, struct inode *inode);
    /*
     * A directory that has moved or has stale children, by its path from the top after the change.
     * dir is its inode if it keeps its name, and otherwise NULL.
     */
    int (*stale_path)(void *context, struct inode *dir, const char *path);
    void *context;
    /* As stale_inode, and a file's pages too. */
    int (*stale_pages)(void *context, struct inode *inode);
    /* May be NULL. A rollback has been applied, and its freeze still holds the old subtree. */
    void (*rolled_back)(void *context, const struct plan *plan);
};
