/*
 * A filesystem: its lifetime, limits and usage.
 *
 * Operations are in names.h, setattr.h, file.h and xattr.h. They return 0 or a negative errno, are
 * safe from any thread, and check no permissions: the caller has, or is the owner.
 * Those that change anything run between fs_enter() and fs_leave(), and announce themselves
 * (observer.h).
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/statvfs.h>
#include <sys/types.h>

#include "fs/core/inode.h"

#define FS_LIMIT_MAX (UINT64_C(1) << 60)
#define FS_MEM_MIN (UINT64_C(1) << 20)

struct fs_config {
    uint64_t size;      /* bytes, rounded up to 4 KiB; 1 to FS_LIMIT_MAX */
    uint64_t nr_inodes; /* the root and extra hard links included; 1 to FS_LIMIT_MAX */
    uint64_t mem;       /* 0 for no budget, or at least FS_MEM_MIN */
    int spill_fd;       /* -1, or an empty unnamed file, which fs_new() duplicates; needs mem */
    mode_t mode;        /* of the root */
    uid_t uid;
    gid_t gid;
    bool noxattr; /* a mount shows no extended attributes, so none may grant or deny a right */
};

struct fs_usage {
    uint64_t size, used, peak; /* bytes */
    uint64_t nr_inodes, inodes, peak_inodes;
    uint64_t mem;                      /* the budget, or 0 */
    uint64_t hot, compressed, spilled; /* bytes that file data takes in each form */
    uint64_t hits, misses;             /* block accesses that found it hot, or did not */
    uint64_t refusals;                 /* operations that ended in ENOSPC */
    uint64_t lost;                     /* bytes written through mmap that could not be stored */
    int spill_error;                   /* of the latest write to the spill file that failed, or 0 */
};

/* Starts a thread if config->mem is set, so fork first. */
int fs_new(const struct fs_config *config, struct fs **out);

/*
 * Context: no other user and no reference left, except those lent by export.h.
 * Returns how many objects were still allocated afterwards: 0, or there is a leak.
 */
uint64_t fs_free(struct fs *fs);

/* Borrowed; lives as long as fs. */
struct inode *fs_root(struct fs *fs);

bool fs_hides_xattrs(const struct fs *fs);

/* Read-locks the filesystem against freezes (see freeze.h). Returns a pass. Does not nest. */
unsigned fs_enter(struct fs *fs);
/* As fs_enter(), but returns false instead of waiting. Another thread may then leave. */
bool fs_try_enter(struct fs *fs, unsigned *pass);
/* Context: no lock held. May wait for a grace period, to bound the memory that awaits one. */
void fs_leave(struct fs *fs, unsigned pass);

/* Rises whenever the filesystem may have changed. */
uint64_t fs_change_count(struct fs *fs);

void fs_statfs(struct fs *fs, struct statvfs *out);
void fs_usage(struct fs *fs, struct fs_usage *out);

struct fs_room {
    int64_t space;    /* what is left of size; negative when it is overdrawn */
    uint64_t certain; /* the part of space that fits mem= even if nothing compresses */
    uint64_t reserve; /* how much more a mapping's pages are sure to get */
};

/* Unless it is exact, this takes no lock, and may leave out a few batches of each CPU. */
struct fs_room fs_room(struct fs *fs, bool exact);

/* Gets memory ready for a write of that many bytes. Context: no lock held. */
void fs_prepare_write(struct fs *fs, uint32_t bytes);

/* Returns -EBUSY if more than size is in use, -EINVAL if size is out of range. */
int fs_resize(struct fs *fs, uint64_t size);

/* Gives unused memory back to the system. Context: no lock held. */
void fs_trim(struct fs *fs);
