/*
 * What the library's files share.
 *
 * A change to a mounted filesystem gets -EBUSY, since the kernel's caches would go stale. Each such
 * call reads fs->mounted inside fs_enter() or a freeze, so that no mount can begin meanwhile.
 */
#pragma once

#include <errno.h>
#include <pthread.h>

#include "fs/core/inode_node.h"
#include "fs/core/names.h"
#include "fs/core/setattr.h"
#include "fs/mount/service.h"
#include "walk/walk.h"

#pragma GCC visibility push(default)
#include "rcufs.h"
#pragma GCC visibility pop

struct rcufs {
    struct fs *fs;
    pthread_mutex_t lifecycle; /* held to mount, unmount or load; protects service */
    struct service *service;   /* NULL unless it is mounted */
    char mountpoint[PATH_MAX]; /* resolved before mounting: this process must not touch the mount */
    struct options options;
};

static inline int api_find(struct fs *fs, const char *path, enum walk_follow follow,
                           struct inode **out)
{
    struct node *node = NULL;
    const int rc = walk_node(&fs->tree, path, follow, &node);
    *out = inode_of(node);
    return rc;
}

static inline struct creation api_creation(const struct fs *fs, mode_t type, mode_t mode)
{
    return (struct creation){.mode = type | (mode & ALLPERMS), .uid = fs->uid, .gid = fs->gid};
}

/*
 * Finds the place for a new name. Only a directory may have a trailing slash.
 * place->dir is a reference if this succeeds.
 */
int api_find_vacancy(struct fs *fs, const char *path, bool directory, struct walk_place *place);
