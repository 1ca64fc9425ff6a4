/* Steps that the operations on names have in common. */
#pragma once

#include "fs/core/inode_impl.h"

/* Returns -ENOTDIR, -ENAMETOOLONG or 0. */
int directory_check_name(const struct inode *dir, struct name name);

/*
 * Whether a rollback or a crash made the entry, and the kernel has not looked it up since. The
 * kernel then checked a request against an older inode, and -ESTALE makes it look again and retry.
 */
bool directory_is_news(const struct fs *fs, const struct dentry *entry);

/* Locks dir and prepares an entry for a name that is not there. Holds nothing when it fails. */
int directory_begin_add(struct fs *fs, struct inode *dir, struct name name, struct node_attr *attr,
                        struct dentry **entry);

/* Takes over a reference to inode and inserts it, or gives up if that is NULL. Unlocks dir. */
void directory_end_add(struct fs *fs, struct inode *dir, struct node_attr *attr,
                       struct dentry *entry, struct inode *inode);

/* Context: dir's lock. Makes an inode that has inherited from dir, with the links of one name. */
int directory_make_inode(struct fs *fs, const struct inode *dir, const struct node_attr *dir_attr,
                         const struct creation *what, struct inode **out);

/* Context: the lock of inode, which has lost a name. */
void directory_drop_link(struct fs *fs, struct inode *inode);
