/* The process's table of mounts, and which mount a path is on. Nothing here asks a filesystem. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define MOUNTS_TABLE_MAX (32 << 20) /* a larger table gets -EFBIG */
#define MOUNTS_RCUFS_TYPE "fuse.rcufs"

struct mounts_entry {
    unsigned id, parent;
    dev_t device;
    const char *root; /* the filesystem's directory that is mounted */
    const char *path;
    bool read_only; /* this mount of it */
    const char *type;
    const char *options; /* the filesystem's own */
};

/* entry is valid for the call. Returns true to stop. */
typedef bool mounts_visitor(void *context, const struct mounts_entry *entry);

/* Returns whether visit stopped it. Without /proc the table is empty. */
bool mounts_each(mounts_visitor *visit, void *context);

/* The same for another process's table. Returns 1 if visit stopped it, 0, or an error. */
int mounts_read(const char *table, mounts_visitor *visit, void *context);

struct mounts_place {
    dev_t device;
    bool is_root; /* of a mount */
};

/* Works on a mount whose daemon is dead, has yet to serve, or refuses this user. */
int mounts_locate(const char *path, struct mounts_place *out);

bool mounts_is_rcufs(dev_t device);

struct mounts_owner {
    dev_t device;
    uid_t uid;
    gid_t gid;
};

/* Fills in who mounted the rcufs filesystem on owner->device. False if there is none. */
bool mounts_find_owner(struct mounts_owner *owner);
