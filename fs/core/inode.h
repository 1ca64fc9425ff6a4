/* An inode's references and attributes. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

struct fs;
struct inode;

#define FS_ROOT_INO 1

/* What a new inode starts with. */
struct creation {
    mode_t mode;  /* type and permissions */
    mode_t umask; /* ignored under a default ACL */
    uid_t uid;
    gid_t gid;          /* a set-group-id directory overrides it */
    uint32_t rdev;      /* devices, in the kernel's 32-bit encoding */
    const char *target; /* symlinks */
};

void inode_get(struct inode *inode);
/* Context: no inode lock held. The last reference frees the inode's data at once. */
void inode_put(struct fs *fs, struct inode *inode);

/* Takes no lock and stores to nothing shared. */
void inode_stat(const struct inode *inode, struct stat *out);

mode_t inode_mode(const struct inode *inode);
struct timespec inode_birth(const struct inode *inode);

/* The flags of chattr(1) that are kept. A new inode inherits them from its directory. */
enum {
    INODE_NODUMP = 1 << 0,
    INODE_NOATIME = 1 << 1,
    INODE_USER_FLAGS = INODE_NODUMP | INODE_NOATIME,
};

unsigned inode_user_flags(const struct inode *inode);

/* A symlink's target, valid while the inode is; NULL for any other type. */
const char *inode_target(const struct inode *inode);
